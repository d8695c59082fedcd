"""The ResourceManager, as the submitting machine sees it."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import skein

from dxgb.config import timeout
from dxgb.errors import ClusterError, InputError
from dxgb.yarn.logs import last_lines


class _Deadlines:
    """A mix-in that gives skein's calls a deadline. Hadoop tries a dead ResourceManager for 15 minutes."""

    def _call(self, method: str, request: Any, **_: Any) -> Any:
        # An upload takes as long as it takes, and a ping goes no further than this machine.
        seconds = None if method in ("submit", "ping") else timeout("silence")
        return super()._call(method, request, seconds)  # type: ignore[misc]


class _MasterClient(_Deadlines, skein.ApplicationClient):  # type: ignore[misc]
    """A client of skein's application master."""


class _Driver(_Deadlines, skein.Client):  # type: ignore[misc]
    """A client of skein's Java driver, the process on this machine that talks to YARN and HDFS."""

    def __del__(self) -> None:
        """skein's own fails, noisily, for a driver that never started."""


class Hadoop:
    """A connection to YARN. Its TLS credentials are new, and are those of the application it submits."""

    def __init__(self, driver: _Driver, folder: Path) -> None:
        self.credentials = driver.security
        self._driver = driver
        self._folder = folder

    def submit(self, spec: skein.ApplicationSpec) -> str:
        self._link_local_files(spec)
        with _translated("submit the application"), ThreadPoolExecutor(1) as thread:
            self._driver.get_applications(states=["NEW"])  # fails in time if nothing answers
            submitted = thread.submit(self._driver.submit, spec)
            try:
                return str(submitted.result())
            except KeyboardInterrupt:
                # The submission goes on regardless, and only its id lets us end it.
                self.kill(submitted.result())
                raise

    def report(self, application_id: str) -> skein.model.ApplicationReport:
        with _translated(f"find {application_id}"):
            return self._driver.application_report(application_id)

    def master(self, report: skein.model.ApplicationReport) -> skein.ApplicationClient:
        return _MasterClient(f"{report.host}:{report.port}", report.id, self.credentials)

    def kill(self, application_id: str) -> None:
        """Also removes the application's uploaded files. One that has ended keeps its status."""
        with _translated(f"kill {application_id}"):
            self._driver.kill_application(application_id)

    def _link_local_files(self, spec: skein.ApplicationSpec) -> None:
        """Hadoop misreads a name with a colon, # or ? in it, so it is given links with plain names."""
        for name, file in spec.master.files.items():  # the workers share these objects
            if file.source.startswith("file://"):
                target = Path(file.source.removeprefix("file://"))
                packing = ".zip" if target.suffix == ".zip" else ".tar.gz"
                link = self._folder / (name + packing if file.type == "ARCHIVE" else name)
                link.symlink_to(target)
                file.source = str(link)


@contextmanager
def connect(principal: str | None = None, keytab: str | Path | None = None) -> Iterator[Hadoop]:
    if (principal is None) != (keytab is None):
        raise InputError("A Kerberos principal and a keytab go together. Give both, or neither after kinit.")
    if keytab is not None and not Path(keytab).is_file():
        raise InputError(f"The keytab {keytab} is not a file. Check the path.")
    check_installation()
    with tempfile.TemporaryDirectory(prefix="dxgb-yarn-") as folder:
        log = Path(folder, "driver.log")
        credentials = skein.Security.new_credentials()
        try:
            driver = _Driver(security=credentials, principal=principal, keytab=keytab, log=log)
        except skein.exceptions.SkeinError as error:
            cause = last_lines(log.read_text(errors="replace"))
            raise ClusterError(f"skein's Java driver did not start. Its log ends:\n{cause}") from error
        with driver:
            yield Hadoop(driver, Path(folder))


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except skein.exceptions.TimeoutError:
        raise ClusterError(
            f"Could not {action}: the ResourceManager did not answer within {timeout('silence'):g} s "
            "(dxgb.timeouts.silence). Check its address in yarn-site.xml, and that it is running."
        ) from None
    except (skein.exceptions.SkeinError, ValueError) as error:
        raise ClusterError(f"Could not {action}: {last_lines(str(error))}") from None


def check_installation() -> None:
    _check_java()
    _check_configuration()


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java" if home is None else f"{home}/bin/java"):
        where = "on PATH, and JAVA_HOME is not set" if home is None else f"in JAVA_HOME ({home})"
        raise ClusterError(f"There is no Java {where}. Set JAVA_HOME to the Java that Hadoop uses.")


def _check_configuration() -> None:
    if not shutil.which("yarn"):
        raise ClusterError(
            "Hadoop's `yarn` command is not on PATH. Submit from a machine that has Hadoop's client, "
            "with its bin folder on PATH."
        )
    found = subprocess.run(["yarn", "classpath", "--glob"], capture_output=True, text=True, errors="replace")
    if found.returncode:
        raise ClusterError(
            f"`{shutil.which('yarn')} classpath` failed. Check that this is Hadoop's yarn, and that "
            f"HADOOP_CONF_DIR is right. It said:\n{last_lines(found.stdout + found.stderr)}"
        )
    # Without these files Hadoop falls back on addresses where nothing listens.
    folders = [Path(entry) for entry in re.split(r"[:\n]", found.stdout) if entry]
    for name in ("core-site.xml", "yarn-site.xml"):
        if not any(os.access(folder / name, os.R_OK) for folder in folders):
            raise ClusterError(
                f"Hadoop is not configured: there is no {name} on `yarn classpath`. "
                "Set HADOOP_CONF_DIR to the folder that holds your cluster's configuration."
            )
