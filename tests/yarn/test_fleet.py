from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dxgb.errors import ClusterError
from dxgb.yarn.causes import interpret
from dxgb.yarn.fleet import Fleet

TOO_BIG = "2.1 GB of 2 GB physical memory used"


def containers(*states, why="Container preempted by scheduler"):
    return [
        SimpleNamespace(id=f"w{n}", state=state, yarn_container_id=f"container_{n}", exit_message=why)
        for n, state in enumerate(states)
    ]


@given(
    st.lists(st.sampled_from(["REQUESTED", "RUNNING", "joined", "KILLED", "SUCCEEDED"])), st.integers(0, 8)
)
def test_orders_reach_the_target_and_never_kill_a_worker_that_may_hold_data(states, target):
    known = containers(*("RUNNING" if state == "joined" else state for state in states))
    connected = [c.id for c, state in zip(known, states, strict=True) if state == "joined"]
    live = [c.id for c in known if c.state in ("REQUESTED", "RUNNING")]
    orders = Fleet(target, True).review(known, connected, now=0)
    assert len(live) + orders.add - len(orders.kill) - orders.retire == target
    assert set(orders.kill) <= set(live) - set(connected)
    assert orders.retire == max(len(connected) - target, 0)


def test_lost_workers_are_replaced_without_limit_and_reported_once():
    fleet = Fleet(1, True)
    for lost in range(20):
        assert not fleet.review(containers(*["FAILED"] * lost, "RUNNING"), [f"w{lost}"], now=lost).notes
        orders = fleet.review(containers(*["FAILED"] * (lost + 1)), [], now=lost)
        assert (orders.add, len(orders.notes)) == (1, 1)


def test_a_container_that_outlives_its_worker_is_replaced():
    fleet = Fleet(1, True)
    fleet.review(containers("RUNNING"), ["w0"], now=0)
    assert fleet.review(containers("RUNNING"), [], now=5).kill == []
    orders = fleet.review(containers("RUNNING"), [], now=60)
    assert (orders.kill, orders.add) == (["w0"], 1)


def test_a_memory_kill_ends_a_job_but_not_an_interactive_cluster():
    job, session = Fleet(1, True), Fleet(1, False)
    for fleet in (job, session):
        fleet.review(containers("RUNNING"), ["w0"], now=0)
    with pytest.raises(ClusterError, match=TOO_BIG):
        job.review(containers("FAILED", why=TOO_BIG), [], now=1)
    orders = session.review(containers("FAILED", why=TOO_BIG), [], now=1)
    assert orders.add == 1
    assert "memory limit" in orders.notes[0]


def test_workers_that_never_start_end_the_application_and_point_to_a_log():
    with pytest.raises(ClusterError) as raised:
        Fleet(1, True).review(containers(*["FAILED"] * 3), [], now=0)
    lead = interpret(str(raised.value))
    assert (lead.container_id, lead.log) == ("container_2", "worker.log")


def test_a_bad_node_slows_requests_down_but_spares_the_workers_that_run():
    fleet = Fleet(2, True)
    known = containers("RUNNING", *["FAILED"] * 4)
    assert fleet.review(known, ["w0"], now=0).add == 0
    assert fleet.review(known, ["w0"], now=100).add == 1
