"""What the master is told to do. It travels as JSON inside the application's spec."""

import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from dxgb.errors import ClusterError

PLAN_FILE = "dxgb-plan.json"
SCHEDULER_KEY = "scheduler"  # in skein's key-value store, which its web page shows: keep secrets out
WORKER_SERVICE = "worker"


@dataclass(frozen=True)
class Plan:
    """The submitter's instructions to the master."""

    n_workers: int
    job: list[str] | None  # a script or a dxgb command, with its arguments; None for a bare cluster
    attached: bool  # a client waits for the job
    settings: dict[str, Any]  # the submitter's `dxgb.*` configuration
    dashboard_address: str | None

    def to_json(self) -> str:
        return json.dumps({"version": version("dxgb"), **asdict(self)})

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        ours, theirs = version("dxgb"), fields.pop("version")
        if ours != theirs:
            raise ClusterError(
                f"The environment has dxgb {ours}, but the application was submitted with {theirs}. "
                "Pack the environment again."
            )
        return cls(**fields)
