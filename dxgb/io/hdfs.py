"""Which client serves hdfs://: hdfs-native if the hdfs extra is installed, and else PyArrow's libhdfs."""

from importlib.util import find_spec

import fsspec


def register_hdfs() -> None:
    if find_spec("hdfs_native"):
        fsspec.register_implementation("hdfs", "dxgb.io.hdfs_native.Hdfs", clobber=True)
