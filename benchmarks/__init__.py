"""Run from the repository root, as `python -m benchmarks.NAME` or `python -m benchmarks.FOLDER.NAME`."""
