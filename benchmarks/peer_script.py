"""What a user of xgboost.dask would write in place of `dxgb train`."""

import ast
import sys

import dask.dataframe as dd
from distributed import Client
from xgboost import dask as peer

kind, files, model, scheduler, params = sys.argv[1:]
with Client(scheduler) as client:
    table = getattr(dd, f"read_{kind}")(files).persist()
    matrix = peer.DaskQuantileDMatrix(client, table.drop(columns="y"), table.y)
    peer.train(client, ast.literal_eval(params), matrix, 100)["booster"].save_model(model)
