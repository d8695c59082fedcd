"""Paths and URLs, Parquet and CSV files, and writing a file whole or not at all."""
