"""Parquet and CSV files, read as lazy Dask frames and written as one file."""
