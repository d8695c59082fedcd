"""A real Dask Gateway, whose client talks to the scheduler through a proxy and to no worker."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import psutil
import pytest
from distributed.comm.tcp import TLSConnector

import dxgb
from dxgb.events import AttemptStarted
from tests.clusters import of_kind, recorded_events
from tests.samples import assert_same_model, frame, oracle
from tests.servers import free_port, require, wait_for_server

ROOT = Path(__file__).parents[1]
TABLE = frame()
FEATURES = TABLE.drop(columns="y")
CONFIGURATION = """
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.Proxy.address = "127.0.0.1:{port}"
c.LocalBackend.clusters_directory = "{folder}"
c.ClusterConfig.environment = {{"PYTHONPATH": "{root}"}}
c.ClusterConfig.scheduler_cmd = ["{python}", "-m", "distributed.cli.dask_scheduler"]
c.ClusterConfig.worker_cmd = ["{python}", "-m", "distributed.cli.dask_worker", "--host", "127.0.0.1"]
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    require("dask_gateway", "dask_gateway_server")
    folder, port = tmp_path_factory.mktemp("gateway"), free_port()
    settings = folder / "settings.py"
    settings.write_text(CONFIGURATION.format(port=port, folder=folder, root=ROOT, python=sys.executable))
    server = subprocess.Popen([sys.executable, "-m", "dask_gateway_server", "--config", settings], cwd=folder)
    try:
        wait_for_server(server, f"http://127.0.0.1:{port}/api/health")
        yield f"http://127.0.0.1:{port}"
    finally:
        started = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
        server.kill()
        server.wait()
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture(scope="module")
def gateway_cluster(gateway):
    from dask_gateway import Gateway

    Gateway.__del__ = lambda _: None  # in dask-gateway 2026.3 it raises for one that has been closed
    with Gateway(gateway, auth="basic") as connection, connection.new_cluster() as cluster:
        cluster.scale(2)
        yield cluster


@pytest.fixture
def client(gateway_cluster, monkeypatch):
    """On one machine the workers could be reached, so this cuts the client off from them."""
    tried = []

    async def refuse(self, address, **_):
        tried.append(address)
        raise RuntimeError(f"no route to {address}")

    monkeypatch.setattr(TLSConnector, "connect", refuse)
    with gateway_cluster.get_client() as client:
        client.wait_for_workers(2, timeout=90)
        with pytest.raises(RuntimeError, match="no route"):
            client.sync(client.rpc(next(iter(client.nthreads()))).identity)
        tried.clear()
        yield client
    assert tried == []


@pytest.mark.timeout(240)  # four processes start from nothing
def test_training_on_two_ranks_a_warm_start_and_predictions(client, tmp_path):
    table = dd.from_pandas(TABLE, npartitions=4)
    with recorded_events() as events, dxgb.performance_report(tmp_path / "run.html") as report:
        old = dxgb.train(client, {}, table, "y", n_workers=2, eval_set=[(table, "y")])
        model = dxgb.train(client, {}, TABLE, "y", n_workers=2, xgb_model=old)  # from the client's memory
    assert [len(event.ranks) for event in of_kind(events, AttemptStarted)] == [2, 2]
    assert_same_model(model, oracle({}, FEATURES, TABLE.y, 20), FEATURES)
    assert report["dask_report"]["problem"] is None
    predictions = dxgb.predict(client, model, table).compute()
    np.testing.assert_allclose(predictions, model.inplace_predict(FEATURES), atol=1e-6)
