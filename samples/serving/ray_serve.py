#!/usr/bin/env python3
"""Serve a compiled library with Ray Serve: on this machine, or on the cluster that RAY_ADDRESS names.

POST a JSON object with a nested list for each input. The answer has one for each output.
If SERVING_TOKEN is set, clients must send it as "Authorization: Bearer TOKEN".
"""

import argparse
import asyncio
import contextlib
import hashlib
import hmac
import os
import secrets
import site
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

# ruff: noqa: E402
JOINS_CLUSTER = os.getenv("RAY_ADDRESS", "") not in ("", "local")
if not JOINS_CLUSTER:  # Ray reads these when it is imported.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps the node on loopback.
    os.environ["RAY_AUTH_MODE"] = "token"  # Each replica still has a gRPC port on every interface.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

import json_tensors
import ray
import served_model
from ray import serve
from served_model import MEMORY_LIMIT_MIB, Arrays, ServedModel, is_clients_fault
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import ingot

NAMESPACE = "ingot"
JSON_EXPANSION = 16  # Parsed, a body may take this many times its bytes.


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class LibraryStore:
    """An actor that outlives the script, so that replicas can restart. Nodes need share no file system."""

    def __init__(self) -> None:
        self.libraries: dict[str, bytes] = {}

    def add(self, library: bytes) -> str:
        self.libraries[digest := digest_of(library)] = library
        return digest

    def read(self, digest: str) -> bytes:
        return self.libraries[digest]

    def keep_only(self, digest: str) -> None:
        self.libraries = {digest: self.libraries[digest]}


class Replica:
    def __init__(self, options: argparse.Namespace, library_digest: str, authorization_digest: str | None) -> None:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(ray.get(ray.get_actor(options.name, NAMESPACE).read.remote(library_digest)))
            file.flush()
            self.model = ServedModel(file.name, options.threads, options.memory_limit_mib)
        self.authorization_digest = authorization_digest
        self.most_bytes = (options.memory_limit_mib << 20) // JSON_EXPANSION
        self.answer.set_max_batch_size(options.batch_size if self.model.can_join else 1)

    @serve.batch(batch_wait_timeout_s=0.002)
    async def answer(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        return await asyncio.to_thread(self.model.answer, requests)  # The call releases the GIL.

    async def __call__(self, request: Request) -> Response:
        given = digest_of(request.headers.get("authorization", "").encode("latin-1"))
        if self.authorization_digest and not hmac.compare_digest(given, self.authorization_digest):
            return JSONResponse({"error": "the bearer token is missing or wrong"}, 401, {"WWW-Authenticate": "Bearer"})
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.most_bytes:
                return JSONResponse({"error": f"a request may have at most {self.most_bytes} bytes"}, 413)
        try:
            inputs = json_tensors.parse_inputs(bytes(body), self.model.entry["inputs"])
        except ValueError as error:
            return JSONResponse({"error": str(error)}, 400)
        answer = await self.answer(inputs)
        if isinstance(answer, ingot.Error):
            return JSONResponse({"error": str(answer)}, 400 if is_clients_fault(answer) else 500)
        # JSONResponse would reject NaN and Infinity.
        return Response(json_tensors.format_outputs(answer), media_type="application/json")


def prepare_private_ray(home: str) -> dict[str, Any]:
    """The options that start a Ray on this machine which contacts no other."""
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": home}  # The user's packages stay in reach.
    # It would ask them about any TPU that it found, too.
    return {"address": "local", "include_dashboard": False, "resources": {"TPU": 0}}


def start_serve(host: str | None, port: int | None, has_token: bool) -> None:
    if not serve.status().proxies:
        serve.start(http_options={"host": host or "127.0.0.1", "port": port or 8000})
    elif host or port:
        sys.exit("Serve already runs on this cluster, at an address of its own: leave out --host and --port")
    elif not has_token:
        sys.exit("Serve already runs on this cluster, and may listen beyond loopback: set SERVING_TOKEN")


def deploy(options: argparse.Namespace, token: str | None) -> None:
    store = (
        ray.remote(LibraryStore)
        # On the head node it lasts as long as the cluster.
        .options(name=options.name, namespace=NAMESPACE, lifetime="detached", get_if_exists=True, num_cpus=0,
                 resources={"node:__internal_head__": 0.001})
        .remote()
    )  # fmt: skip
    digest = ray.get(store.add.remote(options.library.read_bytes()))
    for module in (json_tensors, served_model):  # They travel with the deployment.
        ray.cloudpickle.register_pickle_by_value(module)
    deployment = serve.deployment(
        Replica,
        num_replicas=options.replicas,
        max_ongoing_requests=2 * options.batch_size,
        ray_actor_options={"num_cpus": options.threads},
    )
    authorization = digest_of(f"Bearer {token}".encode()) if token else None
    serve.run(deployment.bind(options, digest, authorization), name=options.name, route_prefix=options.route)
    ray.get(store.keep_only.remote(digest))
    print(f"the application {options.name} is ready at {options.route}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--name", help="of the application; by default, ingot- and the library's")
    parser.add_argument("--route", default="/")
    parser.add_argument("--host", help="127.0.0.1 by default; any other needs SERVING_TOKEN")
    parser.add_argument("--port", type=int, help="8000 by default")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each replica")
    parser.add_argument("--batch-size", type=int, default=16, help="requests joined into one call; 1 joins none")
    parser.add_argument("--memory-limit-mib", type=int, default=MEMORY_LIMIT_MIB, help="for each replica's call")
    options = parser.parse_args()
    options.name = options.name or f"ingot-{options.library.stem}"
    token = os.getenv("SERVING_TOKEN")
    if options.host not in (None, "127.0.0.1", "::1", "localhost") and not token:
        parser.error(f"--host {options.host} may be reached from other machines: set SERVING_TOKEN")
    ServedModel(str(options.library), options.threads, options.memory_limit_mib)  # Fails here, not in a replica.

    home = tempfile.TemporaryDirectory()  # It lasts until the script ends.
    ray.init(**{} if JOINS_CLUSTER else prepare_private_ray(home.name))
    start_serve(options.host, options.port, bool(token))
    deploy(options, token)
    if not JOINS_CLUSTER:  # Its own Ray ends with the script.
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()


if __name__ == "__main__":
    main()
