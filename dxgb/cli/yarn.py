"""`dxgb yarn`."""

import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from dxgb.cli.predict import predict
from dxgb.cli.train import train
from dxgb.errors import ClusterError, InputError
lazy from dxgb.yarn.application import has_ended
lazy from dxgb.yarn.causes import explain
lazy from dxgb.yarn.hadoop import check_installation, connect
lazy from dxgb.yarn.logs import logs_command
lazy from dxgb.yarn.request import ApplicationRequest
lazy from dxgb.yarn.spec import build_spec, to_yaml
lazy from dxgb.yarn.staging import Staging
lazy from dxgb.yarn.submission import run_attached

_JOBS = {"train": train, "predict": predict}


@click.group()
def yarn() -> None:
    """Run jobs on a Hadoop YARN cluster."""


def _kerberos_options(command: Callable[..., None]) -> Callable[..., None]:
    principal = click.option("--principal", metavar="NAME", help="Log in to Kerberos as NAME, not by kinit.")
    return principal(click.option("--keytab", metavar="FILE", help="The principal's keytab.")(command))


def _application_id(_: click.Context, __: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"application_\d+_\d+", text):
        raise click.BadParameter(f"{text!r} is not an id like application_1700000000000_0001.")
    return text


def _variables(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


@contextmanager
def _whole_messages() -> Iterator[None]:
    """A cause that quotes a log keeps its lines."""
    try:
        yield
    except (ClusterError, ImportError) as error:
        raise click.ClickException(str(error)) from error


@yarn.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option(
    "--environment",
    required=True,
    metavar="ENV",
    help="A packed archive, or python://PATH or venv://PATH for one that the nodes have.",
)
@click.option(
    "--workers",
    "n_workers",
    required=True,
    type=click.IntRange(min=1),
    metavar="N",
    help="Worker containers.",
)
@click.option("--worker-vcores", default=1, type=click.IntRange(min=1), metavar="N", help="Threads of each.")
@click.option("--worker-memory", default="2GiB", metavar="SIZE", help="Memory of each.")
@click.option("--driver-vcores", default=1, type=click.IntRange(min=1), metavar="N", help="Of the driver.")
@click.option("--driver-memory", default="2GiB", metavar="SIZE", help="For the scheduler and the job itself.")
@click.option("--queue", default="default", metavar="Q", help="The queue to submit to.")
@click.option("--node-label", default="", metavar="LABEL", help="Run only on nodes with this label.")
@click.option("--name", default="dxgb", help="The application's name, which everyone can see.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A tag for the application. Repeatable.")
@click.option("--file", "files", multiple=True, metavar="FILE", help="A file to ship. Repeatable.")
@click.option(
    "--env",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_variables,
    help="A variable to set in every container. Repeatable.",
)
@click.option(
    "--file-system",
    "file_systems",
    multiple=True,
    metavar="URL",
    help="Another file system to get a Kerberos token for. Repeatable.",
)
@_kerberos_options
@click.option("--detach", is_flag=True, help="Print the application's id and leave it running.")
@click.option("--dry-run", is_flag=True, help="Print the skein spec and submit nothing.")
@click.argument("job", nargs=-1, required=True)
@_whole_messages()
def submit(
    job: tuple[str, ...],
    principal: str | None,
    keytab: str | None,
    detach: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Run JOB in the cluster, and wait for it.

    JOB comes after --. It is `train ...`, `predict ...`, or a Python script with its arguments.
    """
    staging = Staging(attached=not detach, files=list(options.pop("files")))
    staged = _stage(list(job), staging)
    spec = build_spec(ApplicationRequest(files=staging.files, **options), staged, attached=not detach)
    if dry_run:
        click.echo(to_yaml(spec), nl=False)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a workflow manager's Ctrl-C
    with connect(principal, keytab) as hadoop:
        if detach:
            click.echo(hadoop.submit(spec))
        else:
            raise click.exceptions.Exit(run_attached(hadoop, spec, staging.returns))


def _stage(job: list[str], staging: Staging) -> list[str]:
    """The job as its container must run it. A mistake in it is caught here, before any wait in a queue."""
    name, *arguments = job
    if name.endswith(".py"):
        return [staging.script(name), *arguments]
    if name not in _JOBS:
        raise InputError(f"The job {name!r} is not train, predict or a .py file. Put one of those after --.")
    command = _JOBS[name]
    context = command.make_context(name, list(arguments))
    if context.params["scheduler"] or context.params["workers"]:
        raise InputError("The job runs on the application's own workers. Drop its --scheduler or --workers.")

    moves = {"data": staging.read_in_place, "valid": staging.read_in_place}
    moves |= {"warm_start": staging.shipped, "checkpoint": staging.written_in_place}
    moves |= {"report": staging.returned_report, "output": staging.returned}
    moves["model"] = staging.returned if command is train else staging.shipped_input

    # The parser has the words as they were typed, and the context has the defaults.
    typed, _, _ = command.make_parser(context).parse_args(arguments)
    options, operands = [], []
    for parameter in command.params:
        key = str(parameter.name)
        value = (context.params if key in moves else typed).get(key)
        if value is True:
            options.append(parameter.opts[-1])
        words = [value] if isinstance(value, str) else value if isinstance(value, list | tuple) else []
        for word in words:
            moved = moves.get(key, str)(word)
            if isinstance(parameter, click.Argument):
                operands.append(moved)
            else:
                options.append(f"{parameter.opts[-1]}={moved}")
    return [name, *options, "--", *operands]


@yarn.command()
@click.argument("application", callback=_application_id)
@_kerberos_options
@_whole_messages()
def status(application: str, **login: str | None) -> None:
    """Print an application's state.

    If it failed or was killed, print the cause too, and exit with 1.
    """
    with connect(**login) as hadoop:
        report = hadoop.report(application)
    state = str(report.final_status if has_ended(report) else report.state)
    click.echo(state)
    click.echo(
        f"name: {report.name}\nqueue: {report.queue}\ntags: {', '.join(sorted(report.tags))}\n"
        f"time: {report.runtime.total_seconds():.0f} s"
    )
    if not has_ended(report):
        click.echo(f"containers: {report.usage.num_used_containers}")
    if report.diagnostics:
        click.echo(explain(application, report.diagnostics))
    if state in ("FAILED", "KILLED"):
        raise click.exceptions.Exit(1)


@yarn.command()
@click.argument("application", callback=_application_id)
@_whole_messages()
def logs(application: str) -> None:
    """Print the logs of an application's containers.

    What the job printed is in job.stdout and job.stderr.
    """
    check_installation()
    raise click.exceptions.Exit(subprocess.run(logs_command(application)).returncode)


@yarn.command()
@click.argument("application", callback=_application_id)
@_kerberos_options
@_whole_messages()
def kill(application: str, **login: str | None) -> None:
    """End an application and all its containers."""
    with connect(**login) as hadoop:
        hadoop.kill(application)
        click.echo(f"{application} has ended as {hadoop.report(application).final_status}")
