"""One module a command. Each imports Dask and XGBoost lazily, so that `--help` is quick."""
