"""The `dxgb` command. Each subcommand imports Dask and XGBoost lazily, so that `--help` is quick."""

import warnings
from typing import Any

import click

from dxgb import __version__
from dxgb.cli import clean, doctor, predict, train, yarn
from dxgb.errors import DxgbError

_INTERRUPTED = 130


class _Terse(click.Group):
    """Ends on one line for a known error, and on none for Ctrl-C."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except click.exceptions.NoArgsIsHelpError, BrokenPipeError:
            raise
        except click.UsageError as error:
            error.ctx = None  # With a context, Click prints the usage too.
            raise
        except (DxgbError, OSError) as error:
            raise click.ClickException(_one_line(error)) from error


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def _one_line(message: object) -> str:
    return " ".join(str(message).splitlines())


@click.group(cls=_Terse, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="dxgb")
def main() -> None:
    """Train XGBoost on a Dask cluster."""


for command in (train.train, predict.predict, clean.clean, doctor.doctor, yarn.yarn):
    main.add_command(command)
