"""The jobs that consist of many runs of another: `tune.py` and `benchmark.py`."""
