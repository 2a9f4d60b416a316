"""The benchmark suite: `python -m bench.suite --help`."""
