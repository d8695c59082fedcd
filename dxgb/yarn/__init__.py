"""Dask clusters and dxgb jobs on Hadoop YARN, through skein."""

from importlib.util import find_spec

if find_spec("skein") is None:
    raise ImportError("dxgb.yarn needs skein. Install dxgb with its yarn extra: pip install '.[yarn]'")

from dxgb.yarn.cluster import YarnCluster

__all__ = ["YarnCluster"]
