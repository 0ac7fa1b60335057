"""The explorer in JupyterLab, in real Chromium."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from waiting import PROCESS_TIMEOUT, wait_until

from poisson_hmm.resources import get_resource_directory

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")

CHROMIUM_OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LAB_OPTIONS = [
    "--no-browser",
    "--ServerApp.allow_root=True",
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.port=0",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},  # keeps every panel in the page
}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def stop_server(server):
    """Terminate `server`, and then kill it and any of its descendants that remain."""
    descendants = []
    with suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(server.pid).children(recursive=True)
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(30)
    for process in (server, *descendants):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    server.wait()
    psutil.wait_procs(descendants, timeout=10)


@contextmanager
def run_jupyterlab(home):
    """Yield the URL of a copy of the explorer, on a server whose files are all in `home`."""
    (home / "notebooks").mkdir()
    shutil.copy(get_resource_directory("notebooks") / "explore.ipynb", home / "notebooks")
    for name, settings in LAB_SETTINGS.items():
        write_json(home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings", settings)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel = {"argv": command, "display_name": "Python 3", "language": "python"}
    write_json(home / "data" / "kernels" / "python3" / "kernel.json", kernel)
    directories = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_PATH": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    token, log_path = secrets.token_hex(16), home / "lab.log"
    environment = {name: str(home / subdirectory) for name, subdirectory in directories.items()}
    with log_path.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *LAB_OPTIONS],
            cwd=home / "notebooks",
            env=os.environ | environment | {"JUPYTER_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def find_server_url():
        assert server.poll() is None, log_path.read_text()
        return re.search(r"http://127\.0\.0\.1:[1-9]\d*/", log_path.read_text())

    try:
        yield f"{wait_until(find_server_url)[0]}lab/tree/explore.ipynb?token={token}"
    finally:
        stop_server(server)


@contextmanager
def open_explorer(home):
    """Yield a page on which every cell of the explorer has run."""
    with run_jupyterlab(home) as url, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=CHROMIUM,
            args=CHROMIUM_OFFLINE_ARGUMENTS,
            timeout=1000 * PROCESS_TIMEOUT,
        )
        try:
            page = browser.new_page(viewport={"width": 1440, "height": 1000})
            page.set_default_timeout(1000 * PROCESS_TIMEOUT)
            expect.set_options(timeout=500 * PROCESS_TIMEOUT)
            page.goto(url)
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext"
                "?.session?.kernel?.status === 'idle'"
            )
            page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
            errors = page.locator("[data-mime-type='application/vnd.jupyter.stderr'] .ansi-red-fg")
            page.locator(".phmm-panel img").nth(2).or_(errors).first.wait_for()
            assert not errors.count(), page.locator(".jp-OutputArea").all_inner_texts()
            yield page
        finally:
            browser.close()


@contextmanager
def expect_redraw(panel):
    """After the block, wait until `panel` displays a different image."""
    image = panel.locator("img")
    previous_source = image.get_attribute("src")
    yield
    expect(image).not_to_have_attribute("src", previous_source)
    expect(image).to_be_visible()
    expect(image).not_to_have_js_property("naturalWidth", 0)


def get_slider_handle(panel, label):
    return panel.locator(".widget-slider", has_text=label).locator(".noUi-handle").first


def upload_file(panel, path):
    with panel.page.expect_file_chooser() as chooser:
        panel.get_by_role("button", name="Upload").click()
    chooser.value.set_files(path)


@pytest.mark.slow
def test_explorer_responds_to_controls_in_browser(tmp_path):
    with open_explorer(tmp_path) as page:
        fitting, simulator, stepper = (page.locator(".phmm-panel").nth(i) for i in range(3))

        expect(fitting).to_contain_text("The fit with K = 2")
        with expect_redraw(fitting):
            get_slider_handle(fitting, "states K").press("ArrowRight")
        expect(fitting).to_contain_text("The fit with K = 3")
        fitting.get_by_role("button", name="Show the Python").click()
        expect(fitting.locator("pre")).to_be_visible()
        expect(fitting.locator("pre")).to_contain_text("ph.fit(counts, 3,")

        rows = "".join(f"{i % 7},{i * i % 5}\n" for i in range(60))
        small_file, oversized_file = tmp_path / "a&lt;b.csv", tmp_path / "big.csv"
        small_file.write_text(f"<b>bold</b>,$x$\n{rows}")
        oversized_file.write_bytes(b"1\n" * 5_500_000)
        upload_file(fitting, oversized_file)
        expect(fitting.get_by_role("alert")).to_contain_text("big.csv is 11 MB")
        expect(fitting.locator("img")).to_be_hidden()
        upload_file(fitting, small_file)
        expect(fitting.get_by_role("alert")).to_contain_text('"<b>bold</b>" and "$x$"')
        expect(fitting.locator("img")).to_be_hidden()
        with expect_redraw(fitting):
            fitting.get_by_label("count", exact=True).fill("$x$")
            fitting.get_by_label("count", exact=True).press("Enter")
        expect(fitting).to_contain_text('Read a&lt;b.csv, with "$x$" as the count')
        fitting.get_by_label("data", exact=True).select_option(label="earthquakes")
        expect(fitting).to_contain_text("Read earthquakes.csv")
        upload_file(fitting, small_file)
        expect(fitting.get_by_role("alert")).to_contain_text(small_file.name)

        page.set_viewport_size({"width": 600, "height": 700})
        valid_file = tmp_path / "valid.csv"
        valid_file.write_text("cases\n" + "3\n1\n4\n" * 20)
        for path, text in (valid_file, "The fit with"), (oversized_file, "is 11 MB"):
            button = fitting.get_by_role("button", name="Upload")
            button.evaluate("element => element.scrollIntoView({block: 'center'})")
            upload_file(fitting, path)
            expect(fitting.locator(".phmm-notice", has_text=text)).to_be_in_viewport(ratio=0.5)
        page.set_viewport_size({"width": 1440, "height": 1000})

        with expect_redraw(simulator):
            get_slider_handle(simulator, "rate").press("ArrowRight")
        simulator.get_by_label("kind", exact=True).select_option(label="a gradual trend")
        expect(simulator).to_contain_text("recurring regimes instead")
        simulator.get_by_role("button", name="Choose for me").click()
        expect(simulator).to_contain_text("best described by a gradual trend")
        expect(simulator.get_by_label("trend", exact=True)).to_have_value("yes")
        simulator.get_by_label("season", exact=True).fill("12")
        simulator.get_by_label("season", exact=True).press("Enter")
        expect(simulator).to_contain_text("A cycle of 12 steps")
        expect(simulator.get_by_role("button", name="Choose for me")).to_be_visible()
        with expect_redraw(stepper):
            stepper.get_by_role("button", name="Next sweep").click()
        expect(stepper).to_contain_text("In sweep 1,")
        stepper.get_by_role("button", name="Play").click()
        expect(stepper).to_contain_text(re.compile(r"In sweep ([3-9]|\d\d+),"))
        stepper.get_by_role("button", name="Reset").click()
        expect(stepper).to_contain_text("Both samplers start")
        expect(stepper.get_by_role("button", name="Play")).to_be_visible()
