"""The HTML page. Jinja escapes everything in it but bokeh's own markup."""

from dask.utils import format_bytes
from jinja2 import Environment, PackageLoader, StrictUndefined

from dxgb.report.summary import Json
from dxgb.report.wording import counted, duration
lazy from dxgb.report.plots import draw  # bokeh takes a while to import

_MOST_RUNS_IN_FULL = 10

_templates = Environment(
    loader=PackageLoader("dxgb.report", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    bytes=format_bytes, counted=counted, duration=duration, number="{:,}".format, percent="{:.0%}".format
)


def render(figures: Json) -> str:
    runs = dict(enumerate(figures["runs"], 1))
    by_interest = sorted(runs, key=lambda n: (runs[n]["status"] == "finished", -runs[n]["seconds"]))
    in_full = {number: runs[number] for number in sorted(by_interest[:_MOST_RUNS_IN_FULL])}
    plots = None
    if in_full:
        plots = draw(in_full)
    return _templates.get_template("page.html").render(
        report=figures, runs=runs, in_full=in_full, plots=plots
    )
