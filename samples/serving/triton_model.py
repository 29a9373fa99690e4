"""The model.py that Triton's Python backend loads. It finds library.so beside itself."""

import json
import os
import sys
from pathlib import Path
from typing import Any

# Triton's interpreter ignores the variable.
# ruff: noqa: E402
sys.path[:0] = filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))

import triton_python_backend_utils as triton
from served_model import Arrays, ServedModel, is_clients_fault, load

import ingot


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        parameters = json.loads(arguments["model_config"])["parameters"]
        threads, memory_limit_mib = (int(parameters[key]["string_value"]) for key in ("threads", "memory_limit_mib"))
        gpu = int(arguments["model_instance_device_id"])
        model = load(Path(__file__).with_name("library.so"), threads or None, memory_limit_mib, gpu)
        self.model = ServedModel(model, parameters.get("entry", {}).get("string_value", "forward"), gpu)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.response_of(answer) for answer in self.model.answer([self.inputs_of(item) for item in requests])]

    def inputs_of(self, request: Any) -> Arrays:
        inputs = {}
        for leaf in self.model.entry["inputs"]:
            array = triton.get_input_tensor_by_name(request, leaf["name"]).as_numpy()
            array = array.copy() if leaf["mutated"] else array
            inputs[leaf["name"]] = array if leaf["shape"] else array.reshape(())  # Triton has no rank 0.
        return inputs

    def response_of(self, answer: Arrays | ingot.Error) -> Any:
        if isinstance(answer, ingot.Error):
            code = triton.TritonError.INVALID_ARG if is_clients_fault(answer) else triton.TritonError.INTERNAL
            return triton.InferenceResponse(error=triton.TritonError(str(answer), code))
        return triton.InferenceResponse(
            [triton.Tensor(name, array.reshape(array.shape or 1)) for name, array in answer.items()]
        )
