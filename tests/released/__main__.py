import json
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import dxgb
from tests.released import PARAMS, Interrupt, checkpointed, table

folder, rows = Path(sys.argv[1]), table()
folder.mkdir(exist_ok=True)
models = {
    "plain": dxgb.train(None, PARAMS, rows, "y", num_boost_round=4),
    "missing-0": dxgb.train(None, PARAMS, rows, "y", {"missing": 0}, num_boost_round=6),
}
models["missing-0-later"] = dxgb.train(
    None, PARAMS, rows, "y", {"missing": 0}, num_boost_round=2, xgb_model=models["plain"]
)
estimators = {
    "regressor": dxgb.XGBRegressor(n_estimators=3, missing=0, **PARAMS).fit(rows, "y"),
    "classifier": dxgb.XGBClassifier(n_estimators=2, **PARAMS).fit(rows.dropna(), "town"),
    "ranker": dxgb.XGBRanker(n_estimators=2, **PARAMS).fit(rows.round(), "y", qid=rows.index // 10),
}
for name, model in models.items():
    model.save_model(folder / f"{name}.ubj")
for name, estimator in estimators.items():
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
predictions = {name: dxgb.predict(None, model, rows[:30]).tolist() for name, model in models.items()}
predictions |= {name: estimator.predict(rows[:30]).tolist() for name, estimator in estimators.items()}
(folder / "predictions.json").write_text(json.dumps(predictions))
for case in ("cold", "warm", "objective", "missing"):
    with suppress(InterruptedError):
        checkpointed(None, folder, case, callbacks=[Interrupt()])
