"""What a user asks YARN for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from dask.utils import parse_bytes

from dxgb.errors import InputError, check_count, listing

ARCHIVES = (".tar.gz", ".tgz", ".zip")  # the kinds that skein has YARN unpack
_SMALLEST_MIB = 256
_OF_DASK_YARN = {
    "worker_env": "Pass env=",
    "scheduler_memory": "Pass driver_memory=",
    "scheduler_vcores": "Pass driver_vcores=",
    "deploy_mode": "Leave it out: the scheduler always runs in a container",
    "worker_restarts": "Leave it out: lost workers are always replaced",
}


@dataclass(frozen=True, kw_only=True)
class ApplicationRequest:
    """The containers that a user asks for, and what goes into them.

    The driver's container holds skein's application master, the Dask scheduler and the job.
    """

    environment: str
    n_workers: int = 0
    worker_vcores: int = 1
    worker_memory: str | int = "2GiB"
    driver_vcores: int = 1
    driver_memory: str | int = "2GiB"
    name: str = "dxgb"
    queue: str = "default"
    node_label: str = ""
    tags: Sequence[str] = ()
    files: Sequence[str | Path] = ()  # copied into each container's working folder
    env: Mapping[str, str] = field(default_factory=dict)
    file_systems: Sequence[str] = ()  # besides the default one, for Kerberos tokens
    dashboard_address: str | None = None

    def __post_init__(self) -> None:
        for name, least in (("n_workers", 0), ("worker_vcores", 1), ("driver_vcores", 1)):
            object.__setattr__(self, name, check_count(name, getattr(self, name), least))
        for name in ("tags", "files", "file_systems"):
            if isinstance(value := getattr(self, name), str):
                raise InputError(f"{name} is the text {value!r}. Pass a list.")
        for name in self.env:
            if not (name.isidentifier() and name.isascii()):
                raise InputError(f"{name!r} cannot name an environment variable. Use letters, digits and _.")


def check_options(names: Iterable[str]) -> None:
    known = [each.name for each in fields(ApplicationRequest)]
    for name in names:
        if name not in known:
            remedy = _OF_DASK_YARN.get(name, f"Choose among {listing(known, len(known))}")
            raise InputError(f"YarnCluster has no option {name}. {remedy}.")


def mebibytes(memory: str | int) -> int:
    """A number without a unit counts bytes, as in Dask."""
    try:
        size = -(-parse_bytes(memory) // 2**20)
    except ValueError:
        size = 0
    if size < _SMALLEST_MIB:
        raise InputError(
            f"A container cannot run in {memory!r} of memory. "
            f"Give a size with its unit, such as 2GiB, and at least {_SMALLEST_MIB}MiB."
        )
    return size


def is_url(path: str | Path) -> bool:
    return "://" in str(path)
