"""The HTML report's timeline in Chromium, with a mouse and with touch."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from reports import capture_cell, make_markdown_cell, render_notebooks
lazy from playwright.sync_api import expect, sync_playwright

import phmm_helpers as ph
from poisson_hmm.report.interactive_timeline import build_scripts

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
    pytest.mark.xdist_group("timeline"),
]
DAYS = pd.date_range("2021-01-01", periods=200)
VALUES = pd.DataFrame(np.random.default_rng(0).poisson(30, (200, 2)), DAYS, ["north", "south"])
PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}
PLOT_VIEW = "Bokeh.index.roots[0]"
RANGE_DAYS = f"({PLOT_VIEW}.model.x_range.end - {PLOT_VIEW}.model.x_range.start) / 86400000"
BAND_COLOUR = 1 - 0.2 * (1 - np.array([0x00, 0x72, 0xB2]) / 255)  # at an alpha of 0.2, on white


@pytest.fixture(scope="module")
def report_url(tmp_path_factory):
    counts = ph.Counts(
        VALUES.to_numpy().ravel("F"), time=DAYS.append(DAYS), series=VALUES.columns.repeat(200)
    )
    fit = ph.fit(counts, 1)
    cells = [
        capture_cell(ph.show.text, f"# The answer\n\n{ph.headline(fit)}", tags=["abstract"]),
        capture_cell(ph.show.figure, ph.plot.answer(fit), "answer", "Answer.", tags=["abstract"]),
        make_markdown_cell("# Findings" + "\n\nA paragraph." * 20),
        capture_cell(ph.show.figure, ph.plot.counts(counts), "fitted", "Counts."),
        make_markdown_cell("\n\nA paragraph." * 40),
    ]
    directory = tmp_path_factory.mktemp("timeline")
    render_notebooks(directory, cells, scripts=build_scripts(fit, "fitted"))
    return (directory / "report.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def open_timeline(browser, url, **options):
    """Return a page scrolled to the timeline by the link on its first screen."""
    page = browser.new_page(**options)
    page.goto(url)
    page.wait_for_function(f"{PLOT_VIEW}?.is_idle")
    expect(page.locator("nav [href='#timeline']")).to_be_visible()
    link = page.locator(".abstract [href='#timeline']")
    expect(link).to_be_in_viewport()
    link.click()
    expect(page.locator("#timeline output")).to_be_in_viewport()
    return page


def locate_day(page, day):
    """Return the viewport coordinates of `day`, halfway up the plot."""
    box = page.locator("#timeline .bk-events").bounding_box()
    offset = page.evaluate(f"{PLOT_VIEW}.frame.x_scale.compute({day.timestamp() * 1000})")
    return box["x"] + offset, box["y"] + box["height"] / 2


def swipe(page, points):
    """Move a finger through `points`, and pause before lifting it, which prevents a fling."""
    session = page.context.new_cdp_session(page)
    for i, (x, y) in enumerate(points):
        event = {"type": "touchMove" if i else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", event)
    page.wait_for_timeout(200)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def expect_readout(page, series, day):
    expect(page.locator("#timeline output b")).to_have_text(
        f"{day:%Y-%m-%d}: {VALUES[series][day]}"
    )


def count_band_pixels(page):
    pixels = imread(io.BytesIO(page.locator("#timeline").screenshot()))[..., :3]
    return (abs(pixels - BAND_COLOUR) < 0.02).all(axis=-1).sum()


def test_mouse_shows_values_keeps_band_and_zooms(browser, report_url):
    page = open_timeline(browser, report_url)
    page.select_option("#timeline select", label="south")
    n_band_pixels = count_band_pixels(page)
    page.mouse.move(*locate_day(page, DAYS[50]))
    expect_readout(page, "south", DAYS[50])
    assert count_band_pixels(page) > 0.95 * n_band_pixels > 1000

    x, y = locate_day(page, DAYS[70])
    page.mouse.down()
    page.mouse.move(x, y, steps=3)
    page.mouse.up()
    page.wait_for_function(f"{RANGE_DAYS} < 21")
    # The pointer has not moved, but another day is under it now.
    expect_readout(page, "south", min(DAYS[50:71], key=lambda d: abs(locate_day(page, d)[0] - x)))

    axis = f"{PLOT_VIEW}.axis_views.find(view => view.dimension == 0)"
    labels = page.evaluate(f"{axis}.model.formatter.doFormat({axis}.tick_coords.major[0], {{}})")
    assert labels and all(re.fullmatch(r"\d+ (Feb|Mar)\n2021", label) for label in labels)

    scroll = page.evaluate("scrollY")
    page.mouse.wheel(0, 50)
    page.wait_for_function(f"scrollY > {scroll}")
    page.get_by_role("button", name="Zoom out").click()
    assert page.evaluate(RANGE_DAYS) > len(DAYS)


def test_touch_shows_values_scrolls_and_zooms(browser, report_url):
    page = open_timeline(browser, report_url, **PHONE)
    page.select_option("#timeline select", label="north")
    x, y = locate_day(page, DAYS[120])
    page.touchscreen.tap(x, y)
    expect_readout(page, "north", DAYS[120])

    n_days, scroll = page.evaluate(f"[{RANGE_DAYS}, scrollY]")
    swipe(page, [(x - 3 * i, y - 10 * i) for i in range(11)])
    page.wait_for_function(f"scrollY > {scroll + 50}")
    assert page.evaluate(RANGE_DAYS) == n_days

    x, y = locate_day(page, DAYS[80])
    for _ in range(2):
        page.touchscreen.tap(x, y)
    page.wait_for_function(f"{RANGE_DAYS} < {n_days / 2}")
    expect_readout(page, "north", DAYS[80])
