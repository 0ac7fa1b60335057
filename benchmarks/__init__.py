"""Benchmarks of the public API against tuned peers. Run them with `python -m benchmarks`."""
