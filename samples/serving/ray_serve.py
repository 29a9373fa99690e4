#!/usr/bin/env python3
"""Serve a compiled library with Ray Serve: on this machine, or on the cluster that RAY_ADDRESS names.

POST a JSON object with a nested list for each input. The answer has one for each output.
"""

import argparse
import asyncio
import json
import os
import site
import tempfile
from pathlib import Path
from typing import Any

# ruff: noqa: E402
JOINS_CLUSTER = os.getenv("RAY_ADDRESS", "") not in ("", "local")
if not JOINS_CLUSTER:  # Ray reads these when it is imported.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps the node on loopback.

import numpy as np
import ray
from ray import serve
from served_model import Arrays, ServedModel, is_clients_fault
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import ingot


def to_array(value: Any, leaf: dict[str, Any]) -> np.ndarray:
    given = np.array(value)
    with np.errstate(invalid="ignore"):
        array = given.astype(leaf["dtype"])
    if given.dtype.kind not in "biuf" or (array.dtype.kind != "f" and not np.array_equal(array, given)):
        raise ValueError(f"input {leaf['name']} must hold values of type {leaf['dtype']}")
    if leaf["kind"] != "tensor" and array.ndim != 0:
        raise ValueError(f"input {leaf['name']} must be one number")
    return array


def parse_request(body: bytes, leaves: list[dict[str, Any]]) -> Arrays:
    values, names = json.loads(body), [leaf["name"] for leaf in leaves]
    if not isinstance(values, dict) or values.keys() != set(names):
        raise ValueError(f"the request must be a JSON object with the keys {names}")
    return {leaf["name"]: to_array(values[leaf["name"]], leaf) for leaf in leaves}


class Replica:
    def __init__(self, library: ray.ObjectRef, threads: int, batch_size: int) -> None:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:  # Nodes need share no file system.
            file.write(ray.get(library))
            file.flush()
            self.model = ServedModel(file.name, threads)
        self.answer.set_max_batch_size(batch_size)

    @serve.batch(batch_wait_timeout_s=0.002)
    async def answer(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        return await asyncio.to_thread(self.model.answer, requests)  # The call releases the GIL.

    async def __call__(self, request: Request) -> Response:
        try:
            inputs = parse_request(await request.body(), self.model.entry["inputs"])
        except (ValueError, TypeError, OverflowError) as error:
            return JSONResponse({"error": str(error)}, 400)
        answer = await self.answer(inputs)
        if isinstance(answer, ingot.Error):
            return JSONResponse({"error": str(answer)}, 400 if is_clients_fault(answer) else 500)
        # JSONResponse would reject NaN and Infinity.
        return Response(
            json.dumps({name: array.tolist() for name, array in answer.items()}), media_type="application/json"
        )


def prepare_private_ray(home: str) -> dict[str, Any]:
    """The options that start a Ray on this machine which contacts no other."""
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": home}  # The user's packages stay in reach.
    # It would ask them about any TPU that it found, too.
    return {"address": "local", "include_dashboard": False, "resources": {"TPU": 0}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each replica")
    parser.add_argument("--batch-size", type=int, default=16, help="requests joined into one call; 1 joins none")
    options = parser.parse_args()
    ServedModel(str(options.library))  # A bad file fails here, and not in a replica.

    home = tempfile.TemporaryDirectory()  # It lasts until the script ends.
    placement = {} if JOINS_CLUSTER else prepare_private_ray(home.name)
    ray.init(runtime_env={"working_dir": str(Path(__file__).parent)}, **placement)
    serve.start(http_options={"host": options.host, "port": options.port})
    deployment = serve.deployment(
        Replica,
        num_replicas=options.replicas,
        max_ongoing_requests=2 * options.batch_size,
        ray_actor_options={"num_cpus": options.threads},
    )
    serve.run(
        deployment.bind(ray.put(options.library.read_bytes()), options.threads, options.batch_size), blocking=True
    )


if __name__ == "__main__":
    main()
