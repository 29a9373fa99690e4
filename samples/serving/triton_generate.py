"""The model.py that Triton's Python backend loads for a language model. It streams the tokens."""

import json
import os
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# Triton's interpreter ignores the variable.
# ruff: noqa: E402
sys.path[:0] = filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))

import numpy as np
import triton_python_backend_utils as triton
from conversations import Conversation, Conversations

import ingot


def error_of(failure: Exception) -> Any:
    is_refused = isinstance(failure, ingot.Error) and failure.status == "refused"
    return triton.TritonError(
        str(failure), triton.TritonError.INVALID_ARG if is_refused else triton.TritonError.INTERNAL
    )


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        parameters = json.loads(arguments["model_config"])["parameters"]
        threads, memory_limit_mib, batch_size = (
            int(parameters[key]["string_value"]) for key in ("threads", "memory_limit_mib", "batch_size")
        )
        device = int(arguments["model_instance_device_id"])
        model = ingot.load(
            Path(__file__).with_name("library.so"), threads or None, device=device, memory_limit=memory_limit_mib << 20
        )
        self.conversations = Conversations(model, batch_size, device)
        self.sending = ThreadPoolExecutor(1)  # Responses go out in order, while the next step runs.

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            self.begin(request, request.get_response_sender())

    def begin(self, request: Any, sender: Any) -> None:
        def given(name: str, *otherwise: Any) -> list[Any]:
            tensor = triton.get_input_tensor_by_name(request, name)
            return list(otherwise if tensor is None else tensor.as_numpy().flatten().tolist())

        def end(error: Any = None) -> None:
            sender.send(error and triton.InferenceResponse(error=error), triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

        def send(tokens: list[int], ending: str | Exception | None) -> None:
            if conversation.is_abandoned:
                return
            if sender.is_cancelled():
                conversation.is_abandoned = True
                return end()
            if tokens:
                sender.send(triton.InferenceResponse([triton.Tensor("token", np.array(tokens))]))
            if ending is not None:
                end(error_of(ending) if isinstance(ending, Exception) else None)

        def hear(item: int | str | Exception) -> None:
            if isinstance(item, int):
                unsent.append(item)
            if not isinstance(item, int) or len(unsent) >= tokens_per_response:
                self.sending.submit(send, unsent.copy(), None if isinstance(item, int) else item)
                unsent.clear()

        prompt, unsent, tokens_per_response = given("prompt"), list[int](), given("tokens_per_response", 1)[0]
        most_tokens = min(*given("max_tokens", 16), self.conversations.capacity - len(prompt))
        sampling = given("temperature", 1.0)[0], given("top_k", 0)[0], given("top_p", 1.0)[0]
        if not prompt or most_tokens < 1 or not all(0 <= value < np.inf for value in sampling):
            longest = self.conversations.capacity - 1
            problem = f"expected a prompt of 1 to {longest} tokens, max_tokens above 0, and no setting below 0"
            return end(triton.TritonError(problem, triton.TritonError.INVALID_ARG))
        seed = given("seed", secrets.randbits(64))[0]
        conversation = Conversation(prompt, most_tokens, sampling, seed, frozenset(given("stops")), hear)
        self.conversations.add(conversation)
