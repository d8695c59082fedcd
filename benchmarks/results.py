"""The table and the plot of a benchmark's record."""

from statistics import geometric_mean, median

from matplotlib import rc_context
from matplotlib.figure import Figure

PAIR = ("dxgb", "xgboost.dask")


def ratio(entry):
    ours, theirs = (median(entry["runs"][name]["seconds"]) for name in PAIR)
    return theirs / ours


def _seconds(run):
    return f"{median(run['seconds']):.2f} ({min(run['seconds']):.2f}-{max(run['seconds']):.2f})"


def row(entry):
    runs = [entry["runs"][name] for name in PAIR]
    cells = [entry["title"], *map(_seconds, runs), f"**{ratio(entry):.2f}x**"]
    cells += [
        " / ".join(f"{run[figure]:{form}}" for run in runs)
        for figure, form in (("score", ".4f"), ("peak_mib", "d"))
    ]
    return f"| {' | '.join(cells)} |"


def table(record):
    entries = record["workflows"].values()
    lines = ["| Workflow | dxgb, s | xgboost.dask, s | Ratio | Scores | Peak MiB |", "|---" * 6 + "|"]
    lines += map(row, entries)
    if headline := [ratio(entry) for entry in entries if entry["headline"]]:
        lines += ["", f"Geometric mean of the first {len(headline)}: **{geometric_mean(headline):.2f}x**."]
    if cold := [entry for entry in entries if len(entry["runs"]) > 2]:
        others = [name for name in cold[0]["runs"] if name not in PAIR]
        lines += ["", f"| Cold run | {' | '.join(f'{name}, s | Score' for name in others)} |"]
        lines += ["|---" * (1 + 2 * len(others)) + "|"]
        for entry in cold:
            cells = (
                f"{_seconds(entry['runs'][name])} | {entry['runs'][name]['score']:.4f}" for name in others
            )
            lines.append(f"| {entry['title']} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def plot(record, path):
    entries = list(record["workflows"].values())[::-1]
    figure = Figure(figsize=(8, 1 + 0.28 * len(entries)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [entry["title"] for entry in entries], [ratio(entry) for entry in entries], color="#3a76af"
    )
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Times as fast as xgboost.dask", xscale="log", xmargin=0.15)
    axes.set_xticks([1, 2, 5, 10], ["1", "2", "5", "10"])
    axes.minorticks_off()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
