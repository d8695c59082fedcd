"""Real servers on loopback."""

import importlib.util
import json
import logging
import os
import random
import socket
import subprocess
import threading
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.clusters import wait_until

PROGRAMS = Path(os.environ.get("DXGB_STORES_CACHE", Path.home() / ".cache/dxgb-stores"), "conda/bin")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def require(*packages, programs=()):
    """Skip if one is absent, or fail if DXGB_SERVERS_REQUIRED is 1, as in CI."""
    absent = [f"{name} is not installed" for name in packages if not importlib.util.find_spec(name)]
    absent += [
        f"there is no {name}: run .ci/install-stores" for name in programs if not (PROGRAMS / name).exists()
    ]
    if absent:
        (pytest.fail if os.environ.get("DXGB_SERVERS_REQUIRED") == "1" else pytest.skip)("; ".join(absent))


def free_port():
    """One below those that the kernel hands out, so that it stays free while its server is down."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(20_000, 30_000)))
            return port


def wait_for_server(process, url):
    def answers():
        assert process.poll() is None, f"{process.args[0]} has ended"
        with suppress(OSError), _DIRECT.open(url, timeout=5):
            return True

    wait_until(answers, 60)


class S3Server:
    """MinIO, with an administrator."""

    KEY, SECRET = "admin", "dummy-admin-secret"

    def __init__(self, folder):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{self._address}"
        # For every client: no look-up of credentials elsewhere, and no other endpoint.
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self._own_environment = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": self.KEY,
            "MINIO_ROOT_PASSWORD": self.SECRET,
            "MC_HOST_here": f"http://{self.KEY}:{self.SECRET}@{self._address}",
            **dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER", "MC_UPDATE"], "off"),
        }

    def start(self):
        command = [PROGRAMS / "minio", "server", "--quiet", "--address", self._address, self._folder / "data"]
        self._process = subprocess.Popen(command, env=self._own_environment)
        wait_for_server(self._process, f"{self.endpoint}/minio/health/cluster")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def options(self, key=KEY, secret=SECRET):
        return {"key": key, "secret": secret, "endpoint_url": self.endpoint}

    def add_user(self, key, statements):
        """Returns the user's options for s3fs."""
        policy, secret = self._folder / f"{key}.json", f"dummy-{key}-secret"
        policy.write_text(json.dumps({"Version": "2012-10-17", "Statement": statements}))
        command = [PROGRAMS / "mc", "admin", "user", "svcacct", "add", "here", self.KEY, "--policy", policy]
        command += ["--access-key", key, "--secret-key", secret]
        subprocess.run(command, env=self._own_environment, check=True, timeout=60)
        return self.options(key, secret)

    @contextmanager
    def outage(self):
        """The block kills the server. It starts again once dxgb has said that it is waiting for it."""
        noticed = threading.Event()

        def listen(record):
            if "Trying again" in record.getMessage():
                noticed.set()
            return True

        def come_back():
            noticed.wait()
            if self._process.poll() is not None:
                self.start()

        (restarter := threading.Thread(target=come_back)).start()
        logging.getLogger("dxgb").addFilter(listen)
        try:
            yield
            assert noticed.is_set(), "nothing met the outage"
        finally:
            logging.getLogger("dxgb").removeFilter(listen)
            noticed.set()
            restarter.join()
