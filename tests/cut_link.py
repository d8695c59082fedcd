"""Run by test_network.py in new namespaces: a scheduler on a bridge, and a host for each of two workers."""

import subprocess
import sys

import dask
from distributed import Client

import dxgb
from dxgb.events import AttemptFailed, AttemptStarted, RoundFinished
from tests.clusters import leftovers, of_kind, recorded_events, start_cluster, wait_until
from tests.faults import paced
from tests.samples import SAMPLED, assert_same_model, binary, chunked


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def add_host(number, scheduler, folder):
    ip(f"netns add host{number}")
    ip(f"link add link{number} type veth peer name eth0 netns host{number}")
    ip(f"link set link{number} master bridge0 up")
    ip(f"-n host{number} address add 192.0.2.{number}/24 dev eth0")
    ip(f"-n host{number} link set eth0 up")
    ip(f"-n host{number} link set lo up")
    worker = [
        sys.executable,
        "-m",
        "dask",
        "worker",
        scheduler,
        "--nthreads=1",
        f"--local-directory={folder}",
    ]
    subprocess.Popen(["ip", "netns", "exec", f"host{number}", *worker, "--no-dashboard", "--no-nanny"])


def cut_off_a_host(event):
    if isinstance(event, RoundFinished) and event.round == 0:
        ip("link set link2 nomaster")  # packets vanish, and neither end is told


def part_the_hosts_for_one_attempt(event):
    """Both still reach the scheduler."""
    if isinstance(event, AttemptFailed) or (isinstance(event, RoundFinished) and event.round == 0):
        state = "off" if isinstance(event, AttemptFailed) else "on"
        for number in (2, 3):
            ip(f"link set link{number} type bridge_slave isolated {state}")


def main(folder):
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    for command in ("link set lo up", "link add bridge0 type bridge", "address add 192.0.2.1/24 dev bridge0"):
        ip(command)
    ip("link set bridge0 up")
    features, labels = binary(levels=None)
    # It listens on all interfaces and, with no route out, gives out an address that the workers cannot use.
    with start_cluster(0, host="0.0.0.0") as cluster, Client(f"127.0.0.1:{cluster.scheduler.port}") as client:
        for number in (2, 3):
            add_host(number, f"192.0.2.1:{cluster.scheduler.port}", folder)
        data, options = (
            chunked(features, labels),
            {"num_boost_round": 20, "n_workers": 2, "verbose_eval": False},
        )
        expected = dxgb.train(client, SAMPLED, *data, **options)
        for fault in (part_the_hosts_for_one_attempt, cut_off_a_host):
            with recorded_events(fault) as events, dask.config.set({"dxgb.timeouts.silence": "4s"}):
                model = dxgb.train(client, SAMPLED, *data, callbacks=[paced(0.1)], **options)
            assert_same_model(model, expected, features)
            wait_until(lambda: not leftovers(client))
            print("same model, on ranks:", *(len(event.ranks) for event in of_kind(events, AttemptStarted)))
            print(*(event.cause for event in of_kind(events, AttemptFailed)), file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1])
