"""Interactive sessions, which test_cluster.py runs where they can reach the minicluster."""

import asyncio
import operator
import os
import signal
import ssl
import sys
import time
import urllib.error
import urllib.request

import dask
import pytest
from distributed import Client, Security, rpc

from dxgb.errors import ClusterError
from dxgb.yarn import YarnCluster, application
from dxgb.yarn.hadoop import connect
from tests.yarn.conftest import until


def scaling_and_security(environment):
    with (
        pytest.raises(ZeroDivisionError),
        YarnCluster(environment=environment, n_workers=1, worker_memory="1GiB") as cluster,
        Client(cluster) as client,
    ):
        assert len(client.nthreads()) == 1
        strangers_are_refused(cluster, client)
        no_page_is_served(client)

        cluster.scale(2)
        client.wait_for_workers(2)
        held = [client.scatter(number, workers=[worker]) for number, worker in enumerate(client.nthreads())]
        cluster.scale(1)
        until(lambda: len(cluster.observed) == 1)
        assert client.gather(held) == [0, 1]
        del held

        (victim,) = cluster.observed
        os.kill(client.submit(os.getpid).result(), signal.SIGKILL)
        until(lambda: cluster.observed - {victim})
        logs = cluster.get_logs()
        assert f"lost {victim}" in logs["Cluster"]
        assert "Register worker" in logs["Scheduler"]

        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        until(lambda: not cluster.observed)
        assert client.submit(operator.add, 1, 2).result() == 3
        raise ZeroDivisionError

    with connect() as hadoop:
        assert str(hadoop.report(cluster.application_id).state) == "FINISHED"
    with pytest.raises(ClusterError, match="is closed"):
        cluster.scale(1)


def strangers_are_refused(cluster, client):
    async def identify(address, arguments):
        async with rpc(address, connection_args=arguments, timeout=0.5) as server:
            return await server.identity()

    # Both trust the server, so it is the server that refuses them.
    ours = cluster.security
    other = Security.temporary()
    other.tls_ca_file = ours.tls_ca_file
    keyless = ssl.create_default_context(cadata=ours.tls_ca_file)
    keyless.check_hostname = False
    keyless.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for address in (cluster.scheduler_address, *client.nthreads()):
        assert asyncio.run(identify(address, ours.get_connection_args("client")))["id"]
        for scheme, arguments in [
            ("tcp", {}),
            ("tls", {"ssl_context": keyless}),
            ("tls", other.get_connection_args("client")),
        ]:
            with pytest.raises(OSError):
                asyncio.run(identify(address.replace("tls", scheme), arguments))


def no_page_is_served(client):
    assert not client.dashboard_link
    info = client.scheduler_info()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for server in (info, *info["workers"].values()):
        for page in ("health", "metrics", "status", "info/main/workers.html"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                direct.open(f"http://127.0.0.1:{server['services']['dashboard']}/{page}")


def failures(environment):
    with pytest.raises(ClusterError, match="unknown queue: nowhere"):
        YarnCluster(environment, queue="nowhere")
    # As on a busy cluster, the cause takes longer to fetch than a connection takes to fail.
    dask.config.set({"dxgb.timeouts.connect": "3s"})
    explain = application.explain
    application.explain = lambda *arguments: time.sleep(4) or explain(*arguments)
    cluster = YarnCluster(environment, worker_memory="64GiB")
    cluster.scale(1)
    with pytest.raises(ClusterError, match=r"(?s)YARN refused the request for workers.*<memory:8192"):
        cluster.wait_for_workers(1)
    # It is left open: the process must exit all the same.


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
    print("finished")
