"""Notebook output reaches the HTML and the PDF numbered, linked, escaped and unclipped."""

import re
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import reports
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell
from pypdf import PdfReader
from reports import capture_cell, make_markdown_cell, render_notebooks
lazy from playwright.sync_api import sync_playwright

import phmm_helpers as ph
from poisson_hmm.error_hints import format_option
from poisson_hmm.report import display as show
from poisson_hmm.report.rendering.pandoc import RenderError

SPECIAL_STRINGS = [
    *["<script>alert(1)</script>", "$x$", "#let", "=1+1", "{x}", "a_b*c*d", "@x", "a|b"],
    *[r"\(x\)", "a\\", "a--b...", '"q"', "'r'", "https://a.example/x_y", "&amp;", "[a](#b)"],
    *["`c`", "~~d~~", "-1", ":::", "//", "Ωμέγα", "Жук"],
    *["1. one", "- two", "# three", "> four", "/ five: six", "= seven", "+ eight"],
]
REMEDY = f"Give {format_option('series')} or {format_option('absent', 'zero')}."
TITLE = '<b> $x$ #let "q" ] \\ 漢字'
DERIVATION = r"""$$\begin{aligned} p(A \cap B) &= \Gamma\!\left(a
+ b\right) \otimes 1{,}000 \\ &= SUM \end{aligned} \tag{7}$$""".replace("SUM", "+".join("x" * 60))


def make_figure_cell(name, number=None, size=(6.5, 1.5)):
    fig = Figure(figsize=size)
    fig.subplots().set_title(f"Title within {name}")
    return capture_cell(show.figure, fig, name, rf"About {name} and $\lambda$.", number)


def make_sample_notebooks():
    wide_table = pd.DataFrame(
        {f"Column {i}": [f"{i}{row:05}" for row in range(70)] for i in range(1, 15)}
    )
    return (
        [
            make_markdown_cell(
                "# Summary\n\nSee [Figure](#paper) and [Table](#wide), if a<b and c>d."
            ),
            capture_cell(show.text, '# Abstract\n\n"In brief."', tags=["abstract"]),
            make_markdown_cell("## References\n\nLast words.", "closing"),
            capture_cell(show.text, show.plain(REMEDY)),
            make_markdown_cell("Only in the lab.", "lab-only"),
            new_code_cell(
                "file = '/home/someone/a.csv'", metadata={"tags": ["injected-parameters"]}
            ),
        ],
        [
            make_markdown_cell(f"# Model\n\n## Derivation\n\n{DERIVATION}"),
            make_figure_cell("paper", 3),
            capture_cell(show.table, wide_table, "wide", "A wide table.", 1),
            capture_cell(show.table, pd.DataFrame({"$x$|": SPECIAL_STRINGS}), "awkward", "Cells."),
            *(capture_cell(show.text, show.plain(text)) for text in SPECIAL_STRINGS),
        ],
        [make_markdown_cell("# Two states\n\nFirst [Figure](#trace)."), make_figure_cell("trace")],
        [
            capture_cell(show.text, "# Three states\n\nSecond [Figure](#trace)."),
            make_figure_cell("trace"),
        ],
    )


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("é {x} report")
    return render_notebooks(directory, *make_sample_notebooks(), title=TITLE)


@pytest.fixture(scope="module")
def page(report_directory):
    return reports.parse_html(report_directory)


@pytest.fixture(scope="module")
def pdf_text(report_directory):
    return reports.extract_pdf_text(report_directory)


def select_texts(page, selector):
    return [" ".join(element.text.split()) for element in page.select(selector)]


def test_parts_are_in_document_order(page, pdf_text):
    sections = ["1 Summary", "2 Model", "3 Two states", "4 Three states", "References"]
    assert select_texts(page, "h1") == [TITLE, "Abstract", *sections]
    assert select_texts(page, "nav > ul > li > a") == sections
    offsets = [
        pdf_text.index(phrase) for phrase in ("“In brief", "1 Summary", "Second", "Last words")
    ]
    assert offsets == sorted(offsets)


def test_exhibits_are_numbered_linked_and_saved(report_directory, page, pdf_text):
    for sentence in "See Figure 3 and Table 1, if a<b and c>d.", "Second Figure S2.":
        assert sentence in select_texts(page, "p")
        assert sentence in pdf_text
    labels = ["Figure 3.", "Table 1.", "Table S1.", "Figure S1.", "Figure S2."]
    assert select_texts(page, "figcaption > strong") == labels
    assert all(page.find(id=link["href"][1:]) for link in page.select("a"))
    files = {path.name for path in (report_directory / "figures").iterdir()}
    assert files == {"figure-3-paper.svg", "figure-S1-trace.svg", "figure-S2-trace.svg"}
    assert "Title within paper" in pdf_text


def test_contents_list_exhibits_and_figures_have_alt_text(page, pdf_text):
    assert select_texts(page, "nav details a")[-2:] == ["Table 1 A wide table", "Table S1 Cells"]
    assert "Table 1 A wide table" in pdf_text
    assert "Title within paper" in page.select_one("#figure-3 img")["alt"]


def test_full_table_is_collapsed_in_html_and_absent_from_pdf(tmp_path):
    full_table = pd.DataFrame({"name": SPECIAL_STRINGS, "from": "2011-10-31"})
    cell = capture_cell(show.table, full_table.tail(1), "long", "Long.", full_table=full_table)
    render_notebooks(tmp_path, [make_markdown_cell("# Section"), cell])
    assert (
        select_texts(reports.parse_html(tmp_path), "details.whole td:first-child")
        == SPECIAL_STRINGS
    )
    assert "alert" not in reports.extract_pdf_text(tmp_path)


def test_code_is_collapsed_in_html_and_excluded_cells_are_absent(page, pdf_text):
    assert "folded_source" in page.select_one("details.code:not([open])").text
    assert "folded_source" not in pdf_text
    for excluded_text in "/home/someone", "Only in the lab":
        assert excluded_text not in page.text + pdf_text


def test_user_text_is_rendered_literally(report_directory, page, pdf_text):
    assert select_texts(page, "#table-S1 :is(th, td)") == ["$x$|", *SPECIAL_STRINGS]
    assert set(SPECIAL_STRINGS) <= set(select_texts(page, "main > p"))
    assert [text for text in SPECIAL_STRINGS if pdf_text.count(text) < 2] == []
    assert page.title.text == PdfReader(report_directory / "report.pdf").metadata.title == TITLE


def test_option_is_argument_in_notebook_and_flag_in_report(page, pdf_text):
    assert show.plain(REMEDY) == 'Give `series=` or `absent="zero"`.'
    assert "Give --series or --absent zero." in select_texts(page, "p")
    assert "Give--seriesor--absentzero." in pdf_text.replace(" ", "")


def test_exhibit_letters_are_stable_across_cell_reruns(monkeypatch):
    monkeypatch.setattr(show, "_exhibit_names", {"Figure": [], "Table": []})
    for _ in range(2):
        (output, _) = capture_cell(show.text, "[Figure](#b), [Figure](#a), [Figure 3](#c)").outputs
        assert output.data["text/markdown"] == "[Figure A](#b), [Figure B](#a), [Figure 3](#c)"
        captions = [
            make_figure_cell(*arguments).outputs[1] for arguments in (["a"], ["b"], ["c", 3])
        ]
        labels = [caption.data["text/markdown"].split("**")[1] for caption in captions]
        assert labels == ["Figure B.", "Figure A.", "Figure 3."]


def test_plain_leaves_ordinary_sentence_unchanged():
    sentence = "2.5% of the lamb's well-known counts (1986-1990) are high: 3, 4; or more!"
    assert show.plain(sentence) == sentence
    assert show.plain("a\n\nb") == "a b"


def test_html_is_self_contained_with_maths_as_svg(page):
    assert not page.select("script, [src]:not([src^='data:']), link:not([href^='data:'])")
    assert r"A \cap B" in page.select_one(".maths.display")["aria-label"]
    used_glyphs = {use.get("xlink:href") or use["href"] for use in page.select(".maths use")}
    assert used_glyphs == {f"#{symbol['id']}" for symbol in page.select("symbol")} != set()


def test_long_wide_table_keeps_every_cell_and_repeats_header(report_directory, pdf_text):
    assert all(f"{i}{row:05}" in pdf_text.split() for i in range(1, 15) for row in range(70))
    assert pdf_text.count("Column 14") >= 2


def test_rendering_is_reproducible(report_directory, tmp_path):
    render_notebooks(tmp_path, *make_sample_notebooks(), title=TITLE)
    for name in "report.pdf", "report.html", "figures/figure-3-paper.svg":
        assert (tmp_path / name).read_bytes() == (report_directory / name).read_bytes()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_narrow_dark_viewport_has_light_maths_and_scrolls_only_wide_exhibits(report_directory):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        browser_page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
        browser_page.goto((report_directory / "report.html").as_uri())
        browser_page.click("details.code summary")
        is_scrollable = [
            browser_page.eval_on_selector(selector, "e => e.scrollWidth > e.clientWidth")
            for selector in ("html", "#table-1 .scroll", "#figure-3 .scroll", ".maths.display")
        ]
        text_colour = browser_page.eval_on_selector("body", "e => getComputedStyle(e).color")
        maths_colour = browser_page.eval_on_selector(".maths use", "e => getComputedStyle(e).fill")
        hint_script = "e => parseFloat(getComputedStyle(e, '::before').height)"
        narrow_hint_height = browser_page.eval_on_selector("#figure-3 .wide", hint_script)
        browser_page.set_viewport_size({"width": 1000, "height": 700})
        wide_hint_height = browser_page.eval_on_selector("#figure-3 .wide", hint_script)
    assert is_scrollable == [False, True, True, True]
    assert narrow_hint_height > 10 and wide_hint_height == 0
    assert maths_colour == text_colour == "rgb(223, 227, 232)"


@pytest.mark.parametrize(
    ("source", "message"), [("[Table](#one)", "#one"), (r"$\nonsense$", "nonsense")]
)
def test_dangling_reference_or_invalid_maths_raises_render_error(tmp_path, source, message):
    with pytest.raises(RenderError, match=message):
        render_notebooks(
            tmp_path, [make_markdown_cell(f"# Section\n\n{source}"), make_figure_cell("one")]
        )


@pytest.mark.filterwarnings("ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning")
@pytest.mark.parametrize(("chain", "n_tables"), [("markov", 2), ("changes", 1)])
def test_states_section_shows_cited_tables_for_each_chain(tmp_path, chain, n_tables):
    fit = ph.fit([1, 2, 1] * 8 + [9, 12, 10] * 8, 2, chain=chain, draws=50)
    page = reports.parse_html(
        render_notebooks(
            tmp_path, [make_markdown_cell("# States"), capture_cell(ph.sections.states, fit)]
        )
    )
    assert len(page.select("table")) == n_tables
    assert "lists the episodes" in " ".join(page.text.split())


def test_pdf_keeps_short_and_tall_exhibits_in_numerical_order(tmp_path):
    cells = [make_markdown_cell("# Section")]
    for i, (height, n_rows) in enumerate([(5, 20), (5, 20), (1, 1), (4, 15), (1, 70), (1, 1)]):
        table = pd.DataFrame({"Row": range(n_rows)})
        cells.append(make_figure_cell(f"figure{i}", size=(6.5, height)))
        cells.append(capture_cell(show.table, table, f"table{i}", "Rows."))
    captions = []  # (page index, distance from the top, kind, number)

    def record_caption(page_index, text, matrix, *_):
        if match := re.match(r"(Figure|Table)\sS(\d)\.", text):
            captions.append((page_index, -matrix[5], match[1], int(match[2])))

    pdf = PdfReader(render_notebooks(tmp_path, cells) / "report.pdf")
    for page_index, pdf_page in enumerate(pdf.pages):
        pdf_page.extract_text(visitor_text=partial(record_caption, page_index))
    for kind in "Figure", "Table":
        assert [n for *_, name, n in sorted(captions) if name == kind] == [1, 2, 3, 4, 5, 6]


def test_contents_title_is_first_sentence_of_caption(tmp_path):
    cell = capture_cell(show.table, pd.DataFrame({"a": [1]}), "a", "Priors, and means. More.")
    page = reports.parse_html(render_notebooks(tmp_path, [make_markdown_cell("# Section"), cell]))
    assert select_texts(page, "nav details a") == ["Table S1 Priors, and means"]


def test_duplicate_figure_number_raises_render_error(tmp_path):
    with pytest.raises(RenderError, match="Both a and b are Figure 1"):
        render_notebooks(tmp_path, [make_figure_cell("a", 1), make_figure_cell("b", 1)])


def test_table_formats_and_aligns_columns():
    frame = pd.DataFrame(
        {
            "year": [1999, 2000, 123456],
            "rate": [0.25, -1.5, np.nan],
            "tiny": [12.5, 30.0, 2e-7],
            "best": ["**1.5**", "2 (1 to 3)", ""],
            "name": ["$p(y|K)$", "a|b", "3"],
        }
    )
    table = capture_cell(show.table, frame, "a", "Caption.", markdown=True).outputs[1]
    assert table.data["text/markdown"].splitlines()[1:] == [
        "| --: | --: | --: | --: | :-- |",
        r"| 1999 | 0.250 | 12.5 | **1.5** | $p(y\vert{}K)$ |",
        r"| 2000 | −1.500 | 30.0 | 2 (1 to 3) | a\|b |",
        "| 123,456 | – | 2e-07 |  | 3 |",
    ]


def test_display_and_output_do_not_import_notebook_libraries():
    script = (
        "import sys, poisson_hmm.report.display, poisson_hmm.report.output\n"
        "assert not {'papermill', 'nbconvert', 'nbformat', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
