"""Containers' logs. They come from `yarn logs`, because skein cannot read those of Hadoop 3.3 and later."""

import re
import subprocess
import time
from contextlib import suppress

from dxgb.errors import ClusterError

_STACK_FRAME = re.compile(r"\s+(at \S+\(.*\).*|\.\.\. \d+ more)")
_AGGREGATION_SECONDS = 20


def logs_command(application_id: str) -> list[str]:
    return ["yarn", "logs", "-applicationId", application_id]


def fetch_log(application_id: str, container_id: str | None, name: str) -> str:
    """One log of an application that has just ended. Nodes take a moment to hand theirs in."""
    deadline = time.monotonic() + _AGGREGATION_SECONDS
    said = "nothing in time"
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            command = logs_command(application_id)
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_AGGREGATION_SECONDS
            )
            if (log := find_log(done.stdout, container_id, name)) is not None:
                return log
            said = last_lines(done.stderr, 2)
            time.sleep(1)
    raise ClusterError(f"`yarn logs` did not give {name}; the ResourceManager's page may. It said: {said}")


def find_log(logs: str, container_id: str | None, name: str) -> str | None:
    """Pick one file out of what `yarn logs` prints. With no container, the first of that name."""
    file = re.compile(rf"^LogType: ?{re.escape(name)}\n.*?^Log ?Contents:\n(.*?)End of LogType", re.M | re.S)
    for section in re.split(r"^Container: ", logs, flags=re.M):
        if section.startswith(container_id or "") and (found := file.search(section)):
            return found[1]
    return None


def last_lines(log: str, count: int = 15) -> str:
    """The end of a log, without Java's stack frames."""
    lines = [line[:500] for line in log.splitlines() if line.strip() and not _STACK_FRAME.fullmatch(line)]
    return "\n".join(lines[-count:])
