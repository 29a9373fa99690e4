#!/usr/bin/env python3
"""Serve a compiled library with Ray Serve: on this machine, or on the cluster that RAY_ADDRESS names.

POST a JSON object with a nested list for each input. The answer has one for each output.
If SERVING_TOKEN is set, clients must send it as "Authorization: Bearer TOKEN".
"""

import argparse
import asyncio

import json_tensors
import served_model
from ray_deployment import Provisions, Refusal, deploy, parse_options
from served_model import Arrays, ServedModel, is_clients_fault

# isort: split
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import ingot

JSON_EXPANSION = 16  # Parsed, a body may take this many times its bytes.


class Replica:
    def __init__(self, provisions: Provisions) -> None:
        self.provisions, options = provisions, provisions.options
        with provisions.library() as path:
            self.model = ServedModel(path, options.threads, options.memory_limit_mib)
        self.most_bytes = (options.memory_limit_mib << 20) // JSON_EXPANSION
        self.answer.set_max_batch_size(options.batch_size if self.model.can_join else 1)

    @serve.batch(batch_wait_timeout_s=0.002)
    async def answer(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        return await asyncio.to_thread(self.model.answer, requests)  # The call releases the GIL.

    async def __call__(self, request: Request) -> Response:
        try:
            body = await self.provisions.body_of(request, self.most_bytes)
            inputs = json_tensors.parse_inputs(body, self.model.entry["inputs"])
        except Refusal as refusal:
            return JSONResponse({"error": str(refusal)}, refusal.status, refusal.headers)
        except ValueError as error:
            return JSONResponse({"error": str(error)}, 400)
        answer = await self.answer(inputs)
        if isinstance(answer, ingot.Error):
            return JSONResponse({"error": str(answer)}, 400 if is_clients_fault(answer) else 500)
        # JSONResponse would reject NaN and Infinity.
        return Response(json_tensors.format_outputs(answer), media_type="application/json")


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__))
    ServedModel(str(options.library), options.threads, options.memory_limit_mib)  # Fails here, not in a replica.
    deploy(Replica, options, [json_tensors, served_model])


if __name__ == "__main__":
    main()
