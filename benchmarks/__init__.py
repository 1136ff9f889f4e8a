"""Measurements beside the peers. Each runs as `python -m benchmarks.NAME`."""
