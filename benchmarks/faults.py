"""A seeded soak with random faults, how soon each is dealt with, and what recovery and reports cost."""

import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import click
import dask
import numpy as np
from distributed.utils import get_mp_context

import dxgb
from benchmarks import data
from benchmarks.measure import connect
from benchmarks.workflows import PARAMS, ours
from dxgb.events import AttemptFailed, Phase, RankReported
from tests.clusters import leftovers, of_kind, recorded_events, wait_until
from tests.faults import AtRounds, once, raise_at
from tests.samples import chunked

FAULTS = {"none": 3, "error": 2, "kill": 8, "two kills": 2, "terminate": 2, "retire": 2, "freeze": 1}
SIGNALS = {"terminate": signal.SIGTERM, "freeze": signal.SIGSTOP}
KILLED_CLIENT = """
import os, pathlib, sys, distributed, dxgb
from tests.faults import AtRounds
from tests.samples import signal
kill = lambda _, path=sys.argv[2], pid=os.getpid(): (pathlib.Path(path).touch(), os.kill(pid, 9))
options = {"num_boost_round": 10**6, "n_workers": 2, "verbose_eval": False}
dxgb.train(distributed.Client(sys.argv[1]), {}, *signal(), callbacks=[AtRounds([20], kill)], **options)
"""


@click.group(help=__doc__)
def main():
    pass


def disturb(client, fault, victim, pid):
    if fault == "retire":
        client.retire_workers([victim], close_workers=False)
    with suppress(ProcessLookupError):
        os.kill(pid, SIGNALS.get(fault, signal.SIGKILL))


@main.command()
@click.option("--runs", default=200)
@click.option("--seed", default=0)
def soak(runs, seed):
    """Each run has one fault at a random moment, and must give the undisturbed model within two minutes."""
    choice, (features, labels), tally = random.Random(seed), data.binary(20_000, 12, 0), Counter()
    params = PARAMS | {"subsample": 0.8, "colsample_bynode": 0.8, "eval_metric": "auc", "max_depth": 4}
    settings = {"dxgb.timeouts.silence": "4s", "dxgb.timeouts.replacement": "0s"}
    # A replacement that is forked with its imports done starts in a tenth of the time.
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    get_mp_context().set_forkserver_preload(["dxgb.client", "tests.faults"])
    with connect(workers=3) as client, dask.config.set(settings):
        old = ours(client, features, labels, params=params, rounds=3)

        def train(local, **options):
            given = (features, labels) if local else chunked(features, labels)
            model = ours(
                client,
                *given,
                params=params,
                rounds=25,
                xgb_model=old,
                eval_set=[given],
                n_workers=3,
                **options,
            )
            return model.inplace_predict(features)

        expected = {local: train(local) for local in (False, True)}
        began = time.monotonic()
        train(False)
        duration, slowest = time.monotonic() - began, 0
        for number in range(runs):
            client.wait_for_workers(3)
            (fault,), local = choice.choices(list(FAULTS), list(FAULTS.values())), choice.random() < 0.3
            count = {"none": 0, "error": 0, "two kills": 2}.get(fault, 1)
            victims = choice.sample(sorted(client.run(os.getpid).items()), count)
            timers = [
                threading.Timer(choice.uniform(0, duration), disturb, (client, fault, *v)) for v in victims
            ]
            for timer in timers:
                timer.start()
            began = time.monotonic()
            signal.alarm(120)
            with recorded_events() as events:
                try:
                    callbacks = [raise_at(choice.randrange(25), KeyError(), choice.randrange(3))] * (
                        fault == "error"
                    )
                    outcome = (
                        "same"
                        if np.array_equal(train(local, callbacks=callbacks), expected[local])
                        else "DIFFERS"
                    )
                except KeyError:
                    outcome = "raised"
            signal.alarm(0)
            slowest = max(slowest, time.monotonic() - began)
            for timer, (address, pid) in zip(timers, victims, strict=True):
                timer.join()
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                wait_until(lambda address=address: address not in client.nthreads())
            try:
                wait_until(lambda: not leftovers(client), 5)
            except AssertionError:
                outcome = "LEAKS"
                print(leftovers(client))
            tally[fault, outcome] += 1
            tally["attempts", "failed"] += len(of_kind(events, AttemptFailed))
            print(number, fault, outcome, f"{time.monotonic() - began:.1f} s", flush=True)
    print(dict(sorted(tally.items())), f"slowest run {slowest:.1f} s")
    if any((outcome == "raised") != (fault == "error") or outcome.isupper() for fault, outcome in tally):
        raise click.ClickException("A run had the wrong outcome.")


@main.command()
@click.option("--rounds", default=1400, help="Enough for a minute.")
def kill(rounds):
    """One worker is killed halfway, and its nanny replaces it."""
    with connect() as client:
        X, y = data.persisted(client, data.binary, 1_000_000, 28, pinned=False)
        seconds, predictions = [], []
        for _ in range(2):
            if seconds:
                threading.Timer(
                    seconds[0] / 2, os.kill, (min(client.run(os.getpid).values()), signal.SIGKILL)
                ).start()
            began = time.perf_counter()
            model = ours(client, X, y, rounds=rounds, n_workers=2)
            seconds.append(time.perf_counter() - began)
            predictions.append(model.inplace_predict(data.binary(10_000, 28, 99)[0]))
    print(f"undisturbed {seconds[0]:.1f} s, with a kill {seconds[1]:.1f} s: {seconds[1] / seconds[0]:.2f}x")
    print("largest difference in predictions:", np.abs(predictions[0] - predictions[1]).max())


@main.command()
@click.option("--repeats", default=7)
def overhead(repeats):
    """`train` with checkpoints in a folder, and inside a report's block.

    Wall times are too noisy to show a percent, so this also meters the work itself: the leading rank's time
    for handing over its trees, and the client's processor time.
    """
    figures = {"plain": [], "checkpoint": [], "report": []}
    with connect() as client:
        X, y = data.persisted(client, data.binary, 1_000_000, 28)
        ours(client, X, y, rounds=1)
        for name in list(figures) * repeats:
            with (
                tempfile.TemporaryDirectory() as folder,
                dxgb.performance_report(f"{folder}/run.html") if name == "report" else nullcontext(),
                recorded_events() as events,
            ):
                began, used = time.perf_counter(), time.process_time()
                ours(client, X, y, rounds=100, checkpoint=folder if name == "checkpoint" else None)
                seconds, used = time.perf_counter() - began, time.process_time() - used
            handing = max(e.status.seconds.get(Phase.CHECKPOINTS, 0) for e in of_kind(events, RankReported))
            figures[name].append((seconds, handing, used))
    for name, each in figures.items():
        seconds, handing, used = map(statistics.median, zip(*each, strict=True))
        print(
            f"{name}: {seconds:.2f} s ({min(each)[0]:.2f}-{max(each)[0]:.2f}), "
            f"{handing:.3f} s handing over trees, {used:.3f} s of the client's processor"
        )


@main.command()
def limits():
    """Seconds from each fault until dxgb has dealt with it, under default settings."""
    features, labels = data.binary(20_000, 12, 0)
    with connect() as client, tempfile.TemporaryDirectory() as folder:
        struck = Path(folder, "struck")

        def endless(action):
            struck.unlink(missing_ok=True)
            fault = AtRounds([20], lambda _: once(struck) and action(), rank=1, pause=0.05)
            ours(client, features, labels, rounds=10**6, n_workers=2, callbacks=[fault])

        def tell(what):
            print(f"{what}: {time.time() - struck.stat().st_mtime:.2f} s", flush=True)

        def tell_freed(what):
            wait_until(lambda: not leftovers(client), 60)
            tell(what)

        with suppress(ZeroDivisionError):
            endless(lambda: 1 / 0)
        tell("an exception reaches the caller")
        with suppress(KeyboardInterrupt):
            endless(partial(os.kill, os.getpid(), signal.SIGINT))
        tell_freed("Ctrl-C frees the workers")
        struck.unlink()
        subprocess.run([sys.executable, "-c", KILLED_CLIENT, client.scheduler.address, struck])
        tell_freed("a killed client's ranks and lease end")

        def leave_at_failure(event):
            if isinstance(event, AttemptFailed):
                tell("a frozen worker is given up")
                os.kill(os.getpid(), signal.SIGINT)

        processes = client.run(os.getpid)
        with recorded_events(leave_at_failure), suppress(KeyboardInterrupt):
            endless(lambda: os.kill(os.getpid(), signal.SIGSTOP))
        for address in processes.keys() - client.nthreads().keys():
            os.kill(processes[address], signal.SIGKILL)


if __name__ == "__main__":
    main()
