"""What the Ray samples share: starting or joining Ray, taking a library to its nodes, and guarding requests.

Import it before Ray.
"""

import argparse
import contextlib
import hashlib
import hmac
import itertools
import os
import secrets
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

# ruff: noqa: E402
JOINS_CLUSTER = os.getenv("RAY_ADDRESS", "") not in ("", "local")
if not JOINS_CLUSTER:  # Ray reads these when it is imported.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps the node on loopback.
    os.environ["RAY_AUTH_MODE"] = "token"  # Each replica still has a gRPC port on every interface.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

import numpy as np
import ray
from ray import serve
from served_model import MEMORY_LIMIT_MIB
from starlette.requests import Request

NAMESPACE = "ingot"
PIECE_BYTES = 16 << 20


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class LibraryStore:
    """An actor that outlives the script, so that replicas can restart. Nodes need share no file system."""

    def __init__(self) -> None:
        self.libraries: dict[str, dict[int, Any]] = {}

    def add(self, digest: str, number: int, piece: Any) -> None:
        self.libraries.setdefault(digest, {})[number] = piece.copy()  # Out of Ray's object store, which is small.

    def read(self, digest: str, number: int) -> Any:
        """None follows the last piece."""
        return self.libraries[digest].get(number)

    def keep_only(self, digest: str) -> None:
        self.libraries = {digest: self.libraries[digest]}


def upload(library: Path, store: Any) -> str:
    """In pieces, because a library may have many gigabytes. Returns its digest."""
    with library.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        for number, piece in enumerate(iter(lambda: file.read(PIECE_BYTES), b"")):
            ray.get(store.add.remote(digest, number, np.frombuffer(piece, np.uint8)))
    return digest


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None


class Provisions:
    """What a replica is given."""

    def __init__(self, options: argparse.Namespace, library_digest: str, token: str | None) -> None:
        self.options, self.library_digest = options, library_digest
        self.authorization_digest = digest_of(f"Bearer {token}".encode()) if token else None

    @contextlib.contextmanager
    def library(self) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            store = ray.get_actor(self.options.name, NAMESPACE)
            pieces = (ray.get(store.read.remote(self.library_digest, number)) for number in itertools.count())
            file.writelines(itertools.takewhile(lambda piece: piece is not None, pieces))
            file.flush()
            yield file.name

    async def body_of(self, request: Request, most_bytes: int) -> bytes:
        given = digest_of(request.headers.get("authorization", "").encode("latin-1"))
        if self.authorization_digest and not hmac.compare_digest(given, self.authorization_digest):
            raise Refusal(401, "the bearer token is missing or wrong")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                raise Refusal(413, f"a request may have at most {most_bytes} bytes")
        return bytes(body)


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


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("library", type=Path)
    parser.add_argument("--name", help="of the application; by default, ingot- and the library's")
    parser.add_argument("--route", default="/")
    parser.add_argument("--host", help="127.0.0.1 by default; any other needs SERVING_TOKEN")
    parser.add_argument("--port", type=int, help="8000 by default")
    parser.add_argument("--replicas", type=int, help="2 by default, or 1 for a CUDA library")
    parser.add_argument("--threads", type=int, default=1, help="for each replica")
    parser.add_argument("--batch-size", type=int, default=16, help="requests joined into one call; 1 joins none")
    parser.add_argument("--memory-limit-mib", type=int, default=MEMORY_LIMIT_MIB, help="for each replica's call")
    options = parser.parse_args()
    options.name = options.name or f"ingot-{options.library.stem}"
    if options.host not in (None, "127.0.0.1", "::1", "localhost") and not os.getenv("SERVING_TOKEN"):
        parser.error(f"--host {options.host} may be reached from other machines: set SERVING_TOKEN")
    return options


def deploy(
    replica: type, options: argparse.Namespace, modules: list[ModuleType], *arguments: Any, gpus: int = 0
) -> None:
    """`replica` is made from the Provisions and `arguments`. The `modules` travel with it."""
    token, home = os.getenv("SERVING_TOKEN"), tempfile.TemporaryDirectory()
    ray.init(**{} if JOINS_CLUSTER else prepare_private_ray(home.name))
    replicas = options.replicas or (1 if gpus else 2)
    if not JOINS_CLUSTER and replicas * gpus > (found := int(ray.cluster_resources().get("GPU", 0))):
        sys.exit(f"{replicas} replicas of a CUDA library need as many GPUs, and this machine has {found}")
    start_serve(options.host, options.port, bool(token))
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    store = (
        ray.remote(LibraryStore)
        # On the head node it lasts as long as the cluster.
        .options(name=options.name, namespace=NAMESPACE, lifetime="detached", get_if_exists=True, num_cpus=0,
                 resources={"node:__internal_head__": 0.001})
        .remote()
    )  # fmt: skip
    digest = upload(options.library, store)
    for module in modules:
        ray.cloudpickle.register_pickle_by_value(module)
    deployment = serve.deployment(
        replica,
        num_replicas=replicas,
        max_ongoing_requests=2 * options.batch_size,
        ray_actor_options={"num_cpus": options.threads, "num_gpus": gpus},
    )
    serve.run(
        deployment.bind(Provisions(options, digest, token), *arguments), name=options.name, route_prefix=options.route
    )
    ray.get(store.keep_only.remote(digest))
    print(f"the application {options.name} is ready at {options.route}", flush=True)
    if not JOINS_CLUSTER:  # Its own Ray ends with the script.
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
