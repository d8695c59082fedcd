"""Measurements beside xgboost.dask. Run `python -m benchmarks --help`."""
