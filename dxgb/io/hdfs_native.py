"""HDFS through hdfs-native, with two of its faults as of version 0.14 mended."""

import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

from hdfs_native.fsspec import HdfsFileSystem

# Rust's spelling of Java's exception: its class, then its message up to the stack.
_REFUSAL = re.compile(r'RPCError\("[\w.]*\.(\w+)", "(.*?)(?:\\n|"\))')


def _with_os_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """hdfs-native raises a RuntimeError for most refusals, and puts Java's stack in each message."""

    @wraps(method)
    def translated(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except RuntimeError as error:
            found = _REFUSAL.search(str(error))
            name, message = found.groups() if found else ("", str(error))
            kind = PermissionError if name == "AccessControlException" else OSError
            raise kind(message.replace('\\"', '"')) from error
        except OSError as error:
            raise type(error)(str(error).partition("\n")[0]) from error

    return translated


def _default_name_node() -> tuple[str | None, int | None]:
    folder = os.environ.get("HADOOP_CONF_DIR") or Path(os.environ.get("HADOOP_HOME", ""), "etc/hadoop")
    settings = ElementTree.parse(Path(folder, "core-site.xml"))
    url = urlsplit(settings.findtext("property[name='fs.defaultFS']/value", "").strip())
    return url.hostname, url.port


def _as_in_tokens(host: str | None, port: int | None) -> tuple[str | None, int | None]:
    """Hadoop files a delegation token under the NameNode's IP address, and hdfs-native looks for its name."""
    with suppress(KeyError, OSError, ElementTree.ParseError):
        tokens = Path(os.environ["HADOOP_TOKEN_FILE_LOCATION"]).read_bytes()
        name, number = (host, port) if host else _default_name_node()
        # With no port it is a name service, whose token does go by its name.
        if name and number and f"{(address := socket.gethostbyname(name))}:{number}".encode() in tokens:
            return address, number
    return host, port


class Hdfs(HdfsFileSystem):
    """An fsspec file system for HDFS that needs no Java."""

    def __init__(self, host: str | None = None, port: int | None = None, **options: Any) -> None:
        super().__init__(*_as_in_tokens(host, port), **options)

    info = _with_os_errors(HdfsFileSystem.info)
    ls = _with_os_errors(HdfsFileSystem.ls)
    mkdir = _with_os_errors(HdfsFileSystem.mkdir)
    mv = _with_os_errors(HdfsFileSystem.mv)
    rm = _with_os_errors(HdfsFileSystem.rm)
    rmdir = _with_os_errors(HdfsFileSystem.rmdir)
    _open = _with_os_errors(HdfsFileSystem._open)
