"""Notebooks run in this interpreter, report failures by name, and leak no kernel."""

import json
import os
import signal
import subprocess
import sys

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from waiting import PROCESS_TIMEOUT, wait_until

from poisson_hmm.report import kernel
from poisson_hmm.report.execute import Job, NotebookError, run_notebooks

# The sum runs in C for hours, holding the GIL and ignoring signals.
BUSY_LOOP = "import os; open(f'{os.getpid()}.pid', 'w').close(); sum(range(10**14))"


def write_template(path, *cells):
    """Write a notebook and return `path`. A cell is its source, or its source and a tag."""
    pairs = ([cell] if isinstance(cell, str) else cell for cell in cells)
    code_cells = [new_code_cell(source, metadata={"tags": tags}) for source, *tags in pairs]
    nbformat.write(new_notebook(cells=code_cells), path)
    return path


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kernel_uses_this_interpreter_with_parameters_and_environment(tmp_path, monkeypatch):
    other_kernel = tmp_path / "kernels" / "python3"
    other_kernel.mkdir(parents=True)
    (other_kernel / "kernel.json").write_text('{"argv": ["missing"], "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    directory = tmp_path / "é {x} 'q'"
    source = write_template(
        tmp_path / "{y}.ipynb",
        ("label = ''  # as in a=b\nvalues: list = []", "parameters"),
        "import json, os, sys\nprint(json.dumps([label, values, os.environ['A'], sys.prefix]))",
    )
    label = '{x} "q" \\ é\n漢'
    jobs = [
        Job(source, name, {"label": label, "values": (name, 3, directory)}) for name in ("b", "a")
    ]
    paths = run_notebooks(jobs, directory, {"A": "${HOME} {x}"})
    assert paths == [directory / "b.ipynb", directory / "a.ipynb"]
    for path in paths:
        printed = nbformat.read(path, 4).cells[-1].outputs[0].text
        assert json.loads(printed) == [
            label,
            [path.stem, 3, str(directory)],
            "${HOME} {x}",
            sys.prefix,
        ]


@pytest.mark.parametrize(("limit", "expected"), [(20, 1), (256, 5), (10_000, 16), (None, 16)])
def test_max_kernels_respects_file_descriptor_limit(monkeypatch, limit, expected):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(kernel, "cpu_count", lambda: 16)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit or resource.RLIM_INFINITY, None))
    assert kernel.get_max_kernels() == expected


def test_parameters_cell_is_removed_only_if_fully_overridden(tmp_path):
    source = write_template(
        tmp_path / "a.ipynb", ("data = '/home/me/a.csv'\nseed = 7", "parameters")
    )
    jobs = [Job(source, "all", {"data": "a.csv", "seed": 1}), Job(source, "some", {"data": "b"})]
    all_overridden, partly_overridden = (
        path.read_text("utf-8") for path in run_notebooks(jobs, tmp_path)
    )
    assert "/home/me" not in all_overridden
    assert "seed = 7" in partly_overridden


def test_run_notebooks_rejects_undeclared_parameter(tmp_path):
    source = write_template(tmp_path / "a.ipynb", ("seed = 0", "parameters"))
    with pytest.raises(NotebookError, match=r"a\.ipynb has no parameter sed.*seed"):
        run_notebooks([Job(source, "a", {"sed": 1})], tmp_path / "out")


@pytest.mark.parametrize(
    ("code", "error"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(1)", "Kernel died")]
)
def test_notebook_failure_names_cell_and_stops_other_notebooks(tmp_path, code, error):
    failing = write_template(tmp_path / "bad.ipynb", ("1", "navigation"), "2", code)
    busy = write_template(tmp_path / "busy.ipynb", BUSY_LOOP)
    jobs = [Job(failing, "broken"), Job(busy, "b"), Job(busy, "c")]
    initial_children = set(psutil.Process().children())
    with pytest.raises(NotebookError, match=f"broken failed in cell 3 .*{error}"):
        run_notebooks(jobs, tmp_path / "out")
    assert set(psutil.Process().children()) <= initial_children
    assert not list((tmp_path / "out").glob("*.ipynb"))


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_busy_kernel_exits_with_parent(tmp_path, name):
    script = (
        "import pathlib, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from poisson_hmm.report.execute import Job, run_notebooks\n"
        "run_notebooks([Job(pathlib.Path('busy.ipynb'), 'a')], pathlib.Path('out'))"
    )
    write_template(tmp_path / "busy.ipynb", BUSY_LOOP)
    parent = psutil.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL)
    processes = [parent]
    try:
        pid_file = wait_until(lambda: next(tmp_path.glob("out/*.pid"), None))
        processes += parent.children(recursive=True)
        assert int(pid_file.stem) in [process.pid for process in processes]
        parent.send_signal(signal.Signals[name])
        assert parent.wait(PROCESS_TIMEOUT) != 0
        wait_until(lambda: all(map(has_exited, processes)))
    finally:
        for process in processes:
            if not has_exited(process):
                process.kill()
