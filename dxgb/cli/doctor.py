"""`dxgb doctor`."""

import click

from dxgb.cli.connecting import cluster_options, connect
lazy from dxgb.doctor.checks import Level
lazy from dxgb.doctor.examination import examine

_COLORS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@cluster_options
def doctor(scheduler: str | None, workers: int | None) -> None:
    """Check that a cluster can train.

    It looks at versions, a real allreduce, threads, memory and scratch space, and changes nothing. The exit
    status is 1 if it finds a problem, and 0 if it has only warnings.
    """
    with connect(scheduler, workers) as client:
        checks = examine(client)
    for check in checks:
        click.echo(
            f"{click.style(f'{check.level:8}', fg=_COLORS[check.level])} {check.subject:10} {check.text}"
        )
        if check.remedy:
            click.echo(f"{'':19} {check.remedy}")
    if any(check.level is Level.PROBLEM for check in checks):
        raise click.exceptions.Exit(1)
