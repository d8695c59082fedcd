"""Three ranks without Dask. How a peer's end reaches the others decides whether XGBoost can hang."""

import multiprocessing
import os
import signal
import time

import numpy as np
import pytest
import xgboost

from dxgb.collective.membership import Invitation, Membership
from dxgb.collective.routes import probe
from dxgb.model import messages
from dxgb.scheduler.tracker import Tracker
from dxgb.worker import peers
from dxgb.worker.meter import Meter


def sum_until_a_peer_ends(rank, port, ranks, ending, outcomes):
    try:
        with Membership().joined(Invitation(("127.0.0.1", port), ranks, rank, 20, 600)):
            for number in range(1, 100):
                if (rank, number) == (1, 5):
                    time.sleep(0.05)  # the others are then blocked in a read
                    if ending == "killed":
                        os.kill(os.getpid(), signal.SIGKILL)
                    raise KeyError
                total = xgboost.collective.allreduce(np.array([number]), xgboost.collective.Op.SUM)
                assert total == 3 * number
    except KeyError:
        pass
    except Exception as error:
        outcomes.put((messages.is_collective_error(error), "EOF" in str(error)))


@pytest.mark.parametrize("ending", ["killed", "raises"])
def test_survivors_get_a_reset_and_never_a_plain_end_of_stream(ending):
    context = multiprocessing.get_context("forkserver")
    tracker, outcomes = Tracker("127.0.0.1", "127.0.0.1", 0), context.Queue()
    routes = [probe("127.0.0.1", tracker.port, 5) for _ in range(3)]
    addresses = tuple((route.own_host, route.free_port) for route in routes)
    tracker.start(3)
    ranks = [
        context.Process(target=sum_until_a_peer_ends, args=(rank, tracker.port, addresses, ending, outcomes))
        for rank in range(3)
    ]
    try:
        for rank in ranks:
            rank.start()
        assert [outcomes.get(timeout=60) for _ in range(2)] == [(True, False)] * 2
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
        tracker.stop()


def test_a_sum_that_lacks_a_peer_is_noticed(monkeypatch):
    monkeypatch.setattr(xgboost.collective, "get_world_size", lambda: 3)
    monkeypatch.setattr(xgboost.collective, "allreduce", lambda own, _: 3 * own)
    assert [peers.Peers(Meter(0)).any(flag) for flag in (False, True)] == [False, True]
    monkeypatch.setattr(xgboost.collective, "allreduce", lambda own, _: 2 * own)
    with pytest.raises(peers.PeerLostError):
        peers.Peers(Meter(0)).any(False)
