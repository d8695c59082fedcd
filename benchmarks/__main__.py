"""Time dxgb and xgboost.dask in turns, on the same workers."""

import json
import os
import platform
import statistics
import sys
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import click
import cloudpickle

from benchmarks import data, measure, results, workflows

for module in (data, measure, workflows):  # a real cluster need not have this folder
    cloudpickle.register_pickle_by_value(module)


def time_workflow(client, workflow, scale, repeats, budget):
    for contenders, score in workflow.set_up(client, scale):
        runs = {name: [] for name in contenders}
        began = time.monotonic()
        for turn in range(repeats):
            if turn >= (3 if workflow.headline else 2) and time.monotonic() - began > budget:
                break
            for name in list(results.PAIR if turn else contenders)[:: -1 if turn % 2 else 1]:
                result, seconds, memory = measure.measure(client, contenders[name])
                runs[name].append((seconds, memory, float(score(result))))
    return {
        name: {
            "seconds": [round(seconds, 3) for seconds, _, _ in each],
            "peak_mib": round(statistics.median(memory for _, memory, _ in each)),
            "score": round(statistics.median(value for _, _, value in each), 4),
        }
        for name, each in runs.items()
    }


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(workflows.WORKFLOWS)))
@click.option("--quick", is_flag=True, help="A tenth of the rows, once.")
@click.option("--scale", default=1.0, help="Multiplies the rows.")
@click.option("--repeats", default=5)
@click.option(
    "--budget", default=15.0, help="Seconds after which a workflow ends, once it has had its least turns."
)
@click.option("--scheduler", help="A running cluster, in place of two local one-thread workers.")
@click.option("--output", default="benchmark-output", type=Path, help="Gets results.json, .md and .svg.")
def main(names, quick, scale, repeats, budget, scheduler, output):
    warnings.simplefilter("ignore")
    scale, repeats = (0.1, 1) if quick else (scale, repeats)
    record = {
        "versions": {name: version(name) for name in ("dxgb", "xgboost", "dask", "lightgbm")},
        "machine": f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}",
        "scale": scale,
        "workflows": {},
    }
    with measure.connect(scheduler) as client:
        record["threads"] = list(client.nthreads().values())
        time_workflow(client, workflows.WORKFLOWS["small"], 1, 1, 0)  # imports, on both sides
        for name in names or workflows.WORKFLOWS:
            workflow = workflows.WORKFLOWS[name]
            entry = {"title": workflow.title, "headline": workflow.headline}
            record["workflows"][name] = entry | {
                "runs": time_workflow(client, workflow, scale, repeats, budget)
            }
            print(results.row(record["workflows"][name]), file=sys.stderr, flush=True)
    output.mkdir(exist_ok=True)
    (output / "results.json").write_text(json.dumps(record, indent=1) + "\n")
    (output / "results.md").write_text(results.table(record))
    results.plot(record, output / "results.svg")
    print(results.table(record))


if __name__ == "__main__":
    main()
