"""Time poisson-hmm beside its peers, and print Markdown tables."""

import argparse
import os
import platform
import re
import sys
import time
import traceback
from importlib.metadata import PackageNotFoundError
from pathlib import Path

lazy import joblib
lazy import psutil

from benchmarks.peer_environment import PEER_PYTHON, call_in_peer_environment
from benchmarks.versions import format_versions
lazy from benchmarks.processes import call_in_fresh_process
lazy from benchmarks.tables import print_section

PACKAGES = ("poisson-hmm", "numpy", "numba", "jax", "numpyro", "psutil")
PEER_PACKAGES = ("dynamax", "jax", "tfp-nightly", "hmmlearn", "statsforecast", "numpy")
# The number of cores for each section, or None for all. CPU-time benchmarks get one, so that idle
# threads add to neither side's time.
SECTION_CORES = {
    "sampling": 1,
    "models": 1,
    "recursions": 1,
    "likelihood": 1,
    "channels": 1,
    "transitions": 1,
    "untuned": 1,
    "structural": 1,
    "calls": None,
    "batch": None,
    "cores": None,
    "startup": None,
    "scaling": None,
    "report": None,
    "million": None,
}
OPT_IN_SECTIONS = ("million",)


def describe_machine() -> str:
    """Return the processor, core count, memory, operating system and load average."""
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    model_match = re.search(r"model name\s*: (.*)", cpuinfo)
    return (
        f"{model_match[1] if model_match else platform.machine()}, {joblib.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}. "
        f"The load at the start was {psutil.getloadavg()[0]:.1f}."
    )


def main() -> int:
    """Run each requested section in a fresh process. Return 1 if any failed, and otherwise 0."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"any of {', '.join(SECTION_CORES)}; by default all but the last",
    )
    parser.add_argument("--trial", action="store_true", help="a smoke test, at small sizes")
    options = parser.parse_args()
    if unknown_sections := set(options.sections) - SECTION_CORES.keys():
        parser.error(
            f"there is no section {min(unknown_sections)}. Choose from {', '.join(SECTION_CORES)}."
        )
    try:
        versions = format_versions(PACKAGES)
    except PackageNotFoundError as error:
        parser.error(f"{error.name} is not installed. Run `make bench`, which installs the peers.")
    if not PEER_PYTHON.exists():
        parser.error(f"{PEER_PYTHON} does not exist. Run `make bench`, which creates it.")
    peer_versions = call_in_peer_environment("benchmarks.versions:format_versions", PEER_PACKAGES)

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # so that imports use cached bytecode
    print("## Results (a trial, at small sizes)\n" if options.trial else "## Results\n")
    print(f"{versions}.\n\nIn the peers' environment: {peer_versions}.", end="\n\n")
    print(describe_machine(), flush=True)
    failed_sections = []
    for name in options.sections or [name for name in SECTION_CORES if name not in OPT_IN_SECTIONS]:
        start_time = time.monotonic()
        try:
            call_in_fresh_process(print_section, name, options.trial, n_cores=SECTION_CORES[name])
        except Exception:
            traceback.print_exc()
            failed_sections.append(name)
        outcome = "FAILED after" if name in failed_sections else "took"
        print(
            f"\nThe section `{name}` {outcome} {time.monotonic() - start_time:.0f} s.",
            file=sys.stderr,
        )
    return 1 if failed_sections else 0


if __name__ == "__main__":
    sys.exit(main())
