"""docs/reference.md lists every public name, and its entries match the code."""

import ast
import contextlib
import inspect
import re
from pkgutil import resolve_name

import pandas as pd
import pytest
from manual import (
    PAGES,
    REFERENCE,
    ROOT,
    extract_code_spans,
    list_table_entries,
    parametrize_pages,
    parse_table_rows,
    read_page,
    read_prose,
    run_python_examples,
)

import phmm_helpers as ph
from poisson_hmm.model.options import MODEL_OPTIONS

pytestmark = pytest.mark.xdist_group("reference")  # the tests share the examples' output


@pytest.fixture(scope="module")
def example_namespace(tmp_path_factory):
    """The variables that the examples of the reference define."""
    with contextlib.chdir(tmp_path_factory.mktemp("reference")):
        return run_python_examples(REFERENCE)


def assert_entry_matches_code(owner, entry):
    """Assert that an `entry` such as `a.b(x, y=1)` exists, with that signature and defaults."""
    path, bracket, _ = entry.partition("(")
    target = owner
    for name in path.split("."):
        target = getattr(target, name)
    if bracket:
        call, actual = ast.parse(entry, mode="eval").body, inspect.signature(target)
        documented = [argument.id for argument in call.args]
        defaults = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        bound = actual.bind(*documented, **defaults).arguments
        assert list(bound)[: len(documented)] == documented, entry
        assert {name: actual.parameters[name].default for name in defaults} == defaults, entry


def get_description_code_spans(name, header):
    """Return the code spans in the description of the table entry `name`."""
    (row,) = (row for row in parse_table_rows(REFERENCE, header) if f"`{name}(" in row[0])
    return extract_code_spans(row[1])


def test_every_public_name_has_accurate_entry():
    documented = list_table_entries(REFERENCE, "Name|Exception")
    public = {*dir(ph), *(f"plot.{name}" for name in ph.plot.__all__)} - {"plot"}
    assert {entry.partition("(")[0] for entry in documented} >= public
    for entry in documented:
        assert_entry_matches_code(ph, entry)


def test_result_classes_have_documented_attributes(example_namespace):
    selection = example_namespace["chosen"]
    objects = (
        example_namespace["quakes"],
        example_namespace["fit"],
        example_namespace["ahead"],
        example_namespace["impact"],
        selection,
        selection.recommendation,
    )
    by_class = {type(result).__name__: result for result in objects}
    assert set(re.findall(r"^\| Of `(\w+)`", read_page(REFERENCE), re.M)) == set(by_class)
    for name, target in by_class.items():
        for entry in list_table_entries(REFERENCE, f"Of `{name}`"):
            assert_entry_matches_code(target, entry.removeprefix("."))


def test_function_results_have_documented_attributes(example_namespace):
    fit = example_namespace["fit"]
    fit_functions = "log_evidence", "leave_one_out", "check_fit", "backtest"
    arguments = dict.fromkeys(fit_functions, (fit,))
    arguments["maximize_likelihood"] = fit.counts, 2
    arguments["gibbs_sweeps"] = example_namespace["counts"], example_namespace["model"], 1
    for name, positional_arguments in arguments.items():
        result = getattr(ph, name)(*positional_arguments)
        attributes = [
            code[1:] for code in get_description_code_spans(name, "Name") if code.startswith(".")
        ]
        assert attributes, name
        assert set(attributes) <= set(dir(result)), name


@pytest.mark.parametrize(
    "method", ["expected", "departures", "decompose", "change_points", "regimes"]
)
def test_fit_tables_have_documented_columns(example_namespace, method):
    fit = example_namespace["coal" if method == "change_points" else "fit"]
    assert (
        set()
        < set(get_description_code_spans(f".{method}", "Of `Fit`"))
        <= set(getattr(fit, method)())
    )


def test_structural_fit_has_documented_attributes(example_namespace):
    for entry in list_table_entries(REFERENCE, "On a structural fit"):
        assert_entry_matches_code(example_namespace["coal"], entry.removeprefix("."))


def test_structural_fit_states_are_segments(example_namespace):
    fit = example_namespace["coal"]
    segment_count = len(fit.change_points()) + 1
    assert segment_count > 1
    assert len(fit.levels()) == len(fit.episodes()) == segment_count
    with pytest.raises(ph.InputError):
        fit.state_probabilities("filtered")
    with pytest.raises(ph.InputError):
        fit.regimes()


def test_every_fit_option_is_documented_with_default():
    options = dict(list(inspect.signature(ph.fit).parameters.items())[2:])
    expected = {*options, *MODEL_OPTIONS} - {"options"}
    assert sorted(list_table_entries(REFERENCE, "Option of `fit`")) == sorted(expected)
    documented = {
        extract_code_spans(row[0])[0]: row[1].strip(" `")
        for row in parse_table_rows(REFERENCE, "Option of `fit`")
    }
    for name in "chains", "sampler", "label_moves", "start", "seed":
        assert ast.literal_eval(documented[name]) == options[name].default, name


def test_every_comparison_column_is_documented(example_namespace):
    assert sorted(list_table_entries(REFERENCE, "Column of the table")) == sorted(
        example_namespace["table"]
    )


def test_every_replication_column_is_documented():
    table = pd.read_csv(ROOT / "reports" / "snapshot" / "table1.csv")
    assert list_table_entries(REFERENCE, "Column of `table1.csv`") == list(table)


@parametrize_pages(PAGES)
def test_python_names_in_prose_exist(page):
    for name in re.findall(r"\bph\.([\w.]*\w)", read_prose(page)):
        resolve_name(f"phmm_helpers:{name}")
