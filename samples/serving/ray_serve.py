#!/usr/bin/env python3
"""Serve a compiled library with Ray Serve: on this machine, or on the cluster that RAY_ADDRESS names.

POST a JSON object with a nested list for each input. The answer has one for each output. With several entry points, the
path names one. If SERVING_TOKEN is set, clients must send it as "Authorization: Bearer TOKEN".
"""

import argparse
import asyncio

import json_tensors
import served_model
from ray_deployment import Provisions, Refusal, deploy, parse_options
from served_model import Arrays, ServedModel, entries_of, is_clients_fault

# isort: split
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import ingot

JSON_EXPANSION = 16  # Parsed, a body may take this many times its bytes.


class Entry:
    def __init__(self, model: ServedModel, batch_size: int) -> None:
        async def answer(requests: list[Arrays]) -> list[Arrays | ingot.Error]:
            return await asyncio.to_thread(model.answer, requests)  # The call releases the GIL.

        self.inputs = model.entry["inputs"]
        self.answer = serve.batch(answer, batch_size if model.can_join else 1, batch_wait_timeout_s=0.002)


class Replica:
    def __init__(self, provisions: Provisions) -> None:
        self.provisions, options = provisions, provisions.options
        with provisions.library() as path:
            model = served_model.load(path, options.threads, options.memory_limit_mib)
        self.most_bytes = (options.memory_limit_mib << 20) // JSON_EXPANSION
        self.entries = {name: Entry(ServedModel(model, name), options.batch_size) for name in model.entries}

    def entry_of(self, request: Request) -> Entry:
        name = request.url.path.removeprefix(self.provisions.options.route).strip("/")
        name = name or (next(iter(self.entries)) if len(self.entries) == 1 else "forward")
        if name not in self.entries:
            raise Refusal(404, f"the path must end with one of the entry points: {', '.join(self.entries)}")
        return self.entries[name]

    async def __call__(self, request: Request) -> Response:
        try:
            body = await self.provisions.body_of(request, self.most_bytes)
            entry = self.entry_of(request)
            inputs = json_tensors.parse_inputs(body, entry.inputs)
        except Refusal as refusal:
            return JSONResponse({"error": str(refusal)}, refusal.status, refusal.headers)
        except ValueError as error:
            return JSONResponse({"error": str(error)}, 400)
        answer = await entry.answer(inputs)
        if isinstance(answer, ingot.Error):
            return JSONResponse({"error": str(answer)}, 400 if is_clients_fault(answer) else 500)
        # JSONResponse would reject NaN and Infinity.
        return Response(json_tensors.format_outputs(answer), media_type="application/json")


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__))
    signature = ingot.signature(options.library)
    entries_of(signature)  # Fails here, not in a replica.
    deploy(Replica, options, [json_tensors, served_model], gpus=int(signature["device"] == "cuda"))


if __name__ == "__main__":
    main()
