"""Paths and URLs, Parquet and CSV files, and writing a file whole or not at all."""

from dxgb.io.hdfs import register_hdfs

register_hdfs()
