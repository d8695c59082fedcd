"""One module a command. Each imports Dask and XGBoost only when it runs, so that `--help` is quick."""
