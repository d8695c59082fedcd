"""`dxgb clean`."""

import click

lazy from dxgb.scratch import clean_worker_space


@click.command()
@click.argument("directory", required=False)
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
def clean(directory: str | None, dry_run: bool) -> None:
    """Remove dead Dask workers' scratch folders.

    They are looked for in DIRECTORY, or else in the working directory and Dask's temporary directory.
    """
    click.echo(str(clean_worker_space(directory, dry_run=dry_run)))
