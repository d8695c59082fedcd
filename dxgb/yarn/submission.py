"""Running a job to its end: showing what it prints, and bringing its files back."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import skein
from fsspec.implementations.local import LocalFileSystem

from dxgb.config import timeout
from dxgb.errors import ClusterError
from dxgb.io.drafts import replacing
from dxgb.yarn.application import POLL_SECONDS, Application, owned
from dxgb.yarn.follower import Follower
from dxgb.yarn.hadoop import Hadoop


def run_attached(hadoop: Hadoop, spec: skein.ApplicationSpec, returns: Mapping[str, Path]) -> int:
    """Return the job's exit status. `returns` maps folders in the job's working folder to local ones."""
    with owned(hadoop, spec) as application:
        _tell(f"submitted {application.id}")
        address = application.wait_for_scheduler(_tell)
        status = asyncio.run(_see_through(application, address, returns))
        application.wait_for_end(timeout("silence"))
        _tell(
            f"{application.id} failed: the job exited with {status}"
            if status
            else f"{application.id} succeeded"
        )
        return status


async def _see_through(application: Application, address: str, returns: Mapping[str, Path]) -> int:
    follower = Follower(application, address, _show)
    async with follower.scheduler:
        while (ending := (await follower.follow())["ending"]) is None:
            await asyncio.sleep(POLL_SECONDS)
        failures = []
        for name in ending["files"]:
            for folder, local in returns.items():
                if Path(name).is_relative_to(folder):
                    target = (local / Path(name).relative_to(folder)).resolve()
                    try:
                        await _fetch(follower, name, target)
                    except OSError as error:  # the other files vanish with the container unless fetched now
                        failures.append(f"The job's output {target} could not be written here: {error}")
        if failures:
            raise ClusterError("\n".join(failures))
        with suppress(OSError):  # the master may be gone before its answer is
            await follower.scheduler.dxgb_leave()
    return int(ending["status"])


async def _fetch(follower: Follower, name: str, target: Path) -> None:
    with replacing(LocalFileSystem(), str(target)) as file:
        while chunk := await follower.ask("dxgb_read", name=name, offset=file.tell()):
            file.write(chunk)
    _tell(f"fetched {target}")


def _show(stream: str, text: bytes) -> None:
    with suppress(BrokenPipeError):  # a reader that has left is no reason to end the job
        buffer = getattr(sys, stream).buffer
        buffer.write(text)
        buffer.flush()


def _tell(line: str) -> None:
    _show("stderr", f"{line}\n".encode(errors="replace"))
