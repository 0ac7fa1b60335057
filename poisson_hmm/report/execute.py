"""Run parameterized notebooks with papermill, several at a time."""

import ast
import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbformat import NotebookNode
from papermill.parameterize import parameterize_notebook

from poisson_hmm.limits import BuildError
from poisson_hmm.progress import print_message, show_progress
from poisson_hmm.report.kernel import get_max_kernels, start_kernel

# papermill would log an error for each kernel that is killed deliberately.
logging.getLogger("papermill").addHandler(logging.NullHandler())

_KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


class NotebookError(BuildError):
    """A notebook could not be run. The message names the notebook, the cell and the error."""


@dataclass(frozen=True)
class Job:
    """One execution of the notebook `template`, saved as `name`.ipynb.

    `parameters` holds JSON-serializable values and paths, which are injected as strings.
    """

    template: Path
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)


def run_notebooks(
    jobs: Sequence[Job],
    directory: Path,
    environment: dict[str, str] | None = None,
    max_parallel: int | None = None,
) -> list[Path]:
    """Run `jobs`, started in order and at most `max_parallel` at a time, and return their paths.

    The notebooks are saved in `directory`, which is also their working directory. `environment`
    adds to the kernels' environment variables. A failure or an interrupt kills every kernel
    immediately.
    """
    notebooks = [_prepare_notebook(job) for job in jobs]
    paths = [directory / f"{job.name.removesuffix('.ipynb')}.ipynb" for job in jobs]
    if len(set(paths)) < len(paths):
        raise NotebookError(f"Job names must be unique; got {[job.name for job in jobs]}.")
    directory.mkdir(parents=True, exist_ok=True)
    shutdown: Future[None] = Future()  # once it is set, every kernel is killed, even a later one
    n_cells = sum(len(notebook.cells) for notebook in notebooks)

    def run_job(notebook: NotebookNode, path: Path) -> str:
        start_time = time.monotonic()
        with start_kernel(directory, environment or {}) as (manager, kill):
            shutdown.add_done_callback(lambda _: kill())
            executed = _execute_notebook(notebook, path.stem, manager, partial(advance, 1))
        nbformat.write(executed, path)
        return f"  {path.stem} ({time.monotonic() - start_time:.1f} s)"

    n_kernels = get_max_kernels() if max_parallel is None else min(get_max_kernels(), max_parallel)
    with (
        show_progress("Running notebooks", n_cells) as advance,
        ThreadPoolExecutor(n_kernels) as pool,
    ):
        try:
            futures = [pool.submit(run_job, *pair) for pair in zip(notebooks, paths, strict=True)]
            for future in as_completed(futures):
                print_message(future.result())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            shutdown.set_result(None)
    return paths


def _prepare_notebook(job: Job) -> NotebookNode:
    """Read the template, and inject the parameters."""
    notebook = nbformat.read(job.template, as_version=4)
    notebook.metadata.update(kernelspec=NotebookNode(_KERNELSPEC), papermill=NotebookNode())
    for number, cell in enumerate(notebook.cells, start=1):
        cell.metadata.setdefault("tags", [])
        cell.metadata["template_cell"] = number
    # Relative links to other templates would be broken in the executed copy.
    notebook.cells = [cell for cell in notebook.cells if "navigation" not in cell.metadata.tags]
    # papermill only warns of an unknown name, and overlooks a line with two equals signs.
    source = next(
        (cell.source for cell in notebook.cells if "parameters" in cell.metadata.tags), ""
    )
    declared_names = {
        node.id
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    if unknown_names := job.parameters.keys() - declared_names:
        raise NotebookError(
            f"{job.template.name} has no parameter {', '.join(sorted(unknown_names))}. "
            f"Its parameters are: {', '.join(sorted(declared_names)) or 'none'}."
        )
    # papermill would turn a tuple into a string.
    parameters = json.loads(json.dumps(job.parameters, default=os.fspath))
    if parameters:
        notebook = parameterize_notebook(notebook, parameters)
    if declared_names == parameters.keys():
        # Every default is overridden, and could leak a value typed in JupyterLab, such as a path.
        notebook.cells = [cell for cell in notebook.cells if "parameters" not in cell.metadata.tags]
    return notebook


def _execute_notebook(
    notebook: NotebookNode, name: str, manager: object, update_progress: Callable[[], object]
) -> NotebookNode:
    """Run `notebook` on the running kernel of `manager`, and return the executed notebook.

    papermill is given no path, because it expands braces in one.
    """
    location = "before its first cell"

    def on_cell_start(cell: NotebookNode, cell_index: int) -> None:
        nonlocal location
        first_line = cell.source.strip().partition("\n")[0]
        location = f"in cell {cell.metadata.get('template_cell', 'of parameters')} (`{first_line}`)"
        update_progress()

    try:
        executed = papermill.execute_notebook(
            notebook, None, km=manager, progress_bar=False, on_cell_start=on_cell_start
        )
    except papermill.PapermillExecutionError as error:
        reason = f"{error.ename}: {error.evalue}"
        raise NotebookError(f"Notebook {name} failed {location}: {reason}") from error
    except RuntimeError as error:  # the kernel died, as it does when memory runs out
        raise NotebookError(f"Notebook {name} failed {location}: {error}") from error
    del executed.metadata.papermill["input_path"]  # a copy of the whole notebook
    return executed
