"""Tensors as JSON: an object with a nested list for each."""

import json
from typing import Any

import ml_dtypes
import numpy as np
from served_model import Arrays


def to_array(value: Any, leaf: dict[str, Any]) -> np.ndarray:
    given = np.array(value)
    with np.errstate(invalid="ignore"):
        array = given.astype(ml_dtypes.bfloat16 if leaf["dtype"] == "bfloat16" else leaf["dtype"])
    may_round = "float" in leaf["dtype"]
    if given.dtype.kind not in "biuf" or not (may_round or np.array_equal(array, given)):
        raise ValueError(f"input {leaf['name']} must hold values of type {leaf['dtype']}")
    if leaf["kind"] != "tensor" and array.ndim != 0:
        raise ValueError(f"input {leaf['name']} must be one number")
    return array


def parse_inputs(body: bytes, leaves: list[dict[str, Any]]) -> Arrays:
    """Raises ValueError for any body that does not hold them."""
    names = [leaf["name"] for leaf in leaves]
    try:
        values = json.loads(body)
        if not isinstance(values, dict) or values.keys() != set(names):
            raise ValueError(f"the request must be a JSON object with the keys {names}")
        return {leaf["name"]: to_array(values[leaf["name"]], leaf) for leaf in leaves}
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def format_outputs(outputs: Arrays) -> str:
    return json.dumps({name: array.tolist() for name, array in outputs.items()})
