from hypothesis import given
from hypothesis import strategies as st

from dxgb.data.block import RowRange
from dxgb.driver.placement import Partition, carry_over, place
from dxgb.driver.recovery import RestartBudget, worth_regrouping
from dxgb.driver.sizing import Workload, choose_workers
from dxgb.protocol.workers import WorkerInfo

WORKERS = st.integers(1, 8).map(lambda count: [f"w{n}" for n in range(count)])
HOLDERS = st.sets(st.sampled_from([f"w{n}" for n in range(10)]), max_size=2)
SIZES = st.one_of(st.integers(0, 50), st.integers(100, 10**7))


def loads(placement):
    return [sum(len(piece) for piece in pieces) for pieces in placement.values()]


def assert_covers(placement, partitions):
    pieces = sorted(piece for pieces in placement.values() for piece in pieces)
    for number, partition in enumerate(partitions):
        bounds = [
            0,
            *(row for p in pieces if p.partition == number for row in (p.start, p.stop)),
            partition.rows,
        ]
        assert bounds[::2] == bounds[1::2]
    assert all(len(piece) > 0 for piece in pieces)


@given(st.lists(st.builds(Partition, SIZES, HOLDERS, st.none()), min_size=1, max_size=30), WORKERS)
def test_every_row_is_placed_once_and_evenly(partitions, workers):
    placement = place(partitions, workers)
    assert_covers(placement, partitions)
    assert max(loads(placement)) <= max(1.1 * min(loads(placement)), min(loads(placement)) + 1)


@given(st.lists(st.tuples(st.integers(1, 10**6), st.integers(0, 3)), min_size=1, max_size=30))
def test_no_more_rows_move_than_must(sizes):
    partitions, workers = [Partition(rows, [f"w{n}"]) for rows, n in sizes], ["w0", "w1", "w2", "w3"]
    placement = place(partitions, workers)
    moved = sum(
        len(p) for w, pieces in placement.items() for p in pieces if w not in partitions[p.partition].holders
    )
    held = [sum(rows for rows, n in sizes if n == number) for number in range(4)]
    assert moved <= sum(max(0, rows - sum(held) // 4) for rows in held)


def test_nearly_even_data_stays():
    partitions = [Partition(100, ["a"]), Partition(109, ["b"])]
    assert place(partitions, ["a", "b"]) == {
        "a": [RowRange(0, 0, 100)],
        "b": [RowRange(1, 0, 109, offset=100)],
    }


@given(
    st.lists(st.tuples(st.sets(st.integers(1, 500), min_size=1), HOLDERS), min_size=1, max_size=9), WORKERS
)
def test_queries_are_never_cut(queries, workers):
    partitions = [Partition(max(ends), holders, [0, *sorted(ends)]) for ends, holders in queries]
    placement = place(partitions, workers)
    assert_covers(placement, partitions)
    for piece in (piece for pieces in placement.values() for piece in pieces):
        assert {piece.start, piece.stop} <= set(partitions[piece.partition].cuts)


def test_a_replacement_takes_the_lost_workers_rows():
    previous = {"a": [RowRange(0, 0, 5)], "b": [RowRange(1, 0, 5)]}
    assert carry_over(previous, ["c", "a"]) == {"c": previous["b"], "a": previous["a"]}
    assert carry_over(previous, ["a"]) is None


def workload(rows, columns):
    return Workload(rows, rows * columns, True, columns, 256 * columns, 1, 6, 100, 4 * rows * columns)


def test_small_data_gets_one_rank_that_borrows_only_idle_threads_of_its_own_quota():
    workers = [
        WorkerInfo("a", "host", 1, processors="shared"),
        WorkerInfo("b", "host", 1, processors="shared"),
        WorkerInfo("busy", "host", 1, processors="shared", busy=True),
        WorkerInfo("container", "host", 1, processors="own"),
        WorkerInfo("far", "other", 1, processors="shared"),
    ]
    (rank,) = choose_workers(workers, {"b": 1}, workload(5000, 28), None)
    assert (rank.worker.address, [lender.address for lender in rank.lenders], rank.threads) == ("b", ["a"], 2)
    assert len(choose_workers(workers, {}, workload(10**8, 28), None)) == 5
    assert [rank.threads for rank in choose_workers(workers, {}, workload(5000, 28), 3)] == [1, 1, 1]


def test_data_too_large_for_one_worker_is_spread_whatever_the_cost():
    workers = [WorkerInfo(name, "host", 1, 2**30, "shared") for name in "ab"]
    assert len(choose_workers(workers, {}, workload(100_000, 600), None)) == 1
    assert len(choose_workers(workers, {}, workload(500_000, 600), None)) == 2


def test_the_restart_budget_is_renewed_by_progress_alone():
    budget = RestartBudget(2)
    assert [budget.allows_another(rounds) for rounds in (0, 0, 3, 3, 4, 4, 4)] == [True] * 6 + [False]
    assert not RestartBudget(0).allows_another(5)


def test_regrouping_must_pay_for_itself():
    assert worth_regrouping(seconds_left=600, speed_up=1.3, seconds_to_prepare=10)
    assert not worth_regrouping(seconds_left=30, speed_up=2, seconds_to_prepare=10)
