"""What every process in one of the application's containers has in common."""

import os
from pathlib import Path
from typing import Any

import dask
import skein

from dxgb.yarn.plan import PLAN_FILE, Plan

_ROLES = ("client", "scheduler", "worker")
# Dask always starts an HTTP server, without authentication. Unless asked, ours serves nothing, on loopback.
NO_DASHBOARD = "127.0.0.1:0"


def folder() -> Path:
    return Path(skein.properties.container_dir)


def host() -> str:
    """The name by which YARN knows this node, and so one that other nodes can reach."""
    return os.environ["NM_HOST"]


def tls_settings(certificate: str, key: str) -> dict[str, Any]:
    """Arguments for a Dask `Security` that admits only holders of this key."""
    return {
        "require_encryption": True,
        "tls_ca_file": certificate,
        **{f"tls_{role}_cert": certificate for role in _ROLES},
        **{f"tls_{role}_key": key for role in _ROLES},
    }


def use_application_credentials() -> None:
    """Have Dask use the key that was made for this application, which skein puts in each container."""
    credentials = skein.Security.from_default()
    certificate, key = (
        f.source.removeprefix("file://") for f in (credentials.cert_file, credentials.key_file)
    )
    tls = {"ca-file": certificate, **{role: {"cert": certificate, "key": key} for role in _ROLES}}
    settings = {f"distributed.comm.tls.{name}": value for name, value in tls.items()}
    dask.config.set({**settings, "distributed.comm.require-encryption": True})


def take_plan() -> Plan:
    """Read the plan, and take on the submitter's settings."""
    plan = Plan.read(folder() / PLAN_FILE)
    dask.config.set(dxgb=plan.settings)
    return plan
