"""Which GPU a worker would train on."""

import ctypes

import numpy as np
import xgboost

from dxgb.model import configuration


def find_gpu(device: str) -> str | None:
    """The UUID of the GPU that XGBoost takes `device` for, or None if it would fall back to the CPU."""
    try:
        with xgboost.config_context(verbosity=0):
            trial = xgboost.train({"device": device}, xgboost.DMatrix(np.zeros((1, 1)), [0]), 1)
    except xgboost.core.XGBoostError:
        return None
    kind, _, ordinal = configuration.learner(trial)["generic_param"]["device"].partition(":")
    if kind == "cpu":
        return None
    driver, handle, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    # The second version of this call tells the parts of a split GPU apart.
    failed = driver.cuDeviceGet(ctypes.byref(handle), int(ordinal or 0)) or driver.cuDeviceGetUuid_v2(
        uuid, handle
    )
    return None if failed else uuid.raw.hex()
