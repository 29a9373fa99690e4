#!/usr/bin/env python3
"""Add a compiled library to a Triton model repository, and serve it with nvidia-pytriton's tritonserver."""

import argparse
import hashlib
import importlib.util
import json
import os
import secrets
import shutil
import sys
from pathlib import Path
from typing import Any, NoReturn

from conversations import capacity_of
from served_model import MEMORY_LIMIT_MIB, can_join, entries_of

import ingot

MANAGEMENT_APIS = "shared-memory,model-repository,statistics,trace,logging"
GENERATION_SETTINGS = {
    "max_tokens": ("INT64", 1),
    "temperature": ("FP32", 1),
    "top_k": ("INT64", 1),
    "top_p": ("FP32", 1),
    "seed": ("INT64", 1),
    "stops": ("INT64", -1),
    "tokens_per_response": ("INT64", 1),
}


def describe(role: str, leaf: dict[str, Any], is_batched: bool) -> str:
    data_type = leaf["dtype"].replace("float", "fp").upper()
    if data_type == "BFP16":
        raise ValueError(f"{role} {leaf['name']} is bfloat16, which Triton's Python backend cannot give to NumPy")
    sizes = [size if isinstance(size, int) else -1 for size in leaf["shape"][is_batched:]]
    # Where nothing is left, clients send a size of 1.
    dims = f"dims: {sizes}" if sizes else "dims: [1]" + " reshape: { shape: [] }" * is_batched
    return f"{role} {{ name: {json.dumps(leaf['name'])} data_type: TYPE_{data_type} {dims} }}"


def configuration_of(entry: dict[str, Any], device: str, options: argparse.Namespace) -> str:
    lines = ['backend: "python"']
    if can_join(entry):
        batch = entry["inputs"][0]["shape"][0]
        most = [size["max"] for size in entry["dimensions"] if size["name"] == batch and size["max"]]
        lines += [
            f"max_batch_size: {min([options.batch_size, *most])}",
            "dynamic_batching { max_queue_delay_microseconds: 200 }",
        ]
    lines += [describe(role, leaf, can_join(entry)) for role in ("input", "output") for leaf in entry[f"{role}s"]]
    if entry["name"] != "forward":
        lines.append(f'parameters {{ key: "entry" value {{ string_value: {json.dumps(entry["name"])} }} }}')
    return with_instances(lines, options, device, ["threads", "memory_limit_mib"])


def generation_configuration(signature: dict[str, Any], options: argparse.Namespace) -> str:
    capacity_of(signature)  # Fails here, not in the server.
    lines = ['backend: "python"', "model_transaction_policy { decoupled: true }"]
    lines.append('input { name: "prompt" data_type: TYPE_INT64 dims: [-1] }')
    for name, (data_type, size) in GENERATION_SETTINGS.items():
        lines.append(f'input {{ name: "{name}" data_type: TYPE_{data_type} dims: [{size}] optional: true }}')
    lines.append('output { name: "token" data_type: TYPE_INT64 dims: [-1] }')
    return with_instances(lines, options, signature["device"], ["threads", "memory_limit_mib", "batch_size"])


def with_instances(lines: list[str], options: argparse.Namespace, device: str, parameters: list[str]) -> str:
    kind = "GPU" if device == "cuda" else "CPU"
    lines.append(f"instance_group {{ count: {options.instances} kind: KIND_{kind} }}")
    for key in parameters:
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{getattr(options, key)}" }} }}')
    return "\n".join(lines) + "\n"


def heading_of(configuration: str) -> str:
    digest = hashlib.sha256(configuration.encode()).hexdigest()[:16]
    return f"# Derived from the library as {digest}. Edits below this line are kept."


def write_configuration(path: Path, configuration: str) -> None:
    """Replaces only a file that nobody has edited."""
    if path.exists():
        heading, _, body = path.read_text().partition("\n")
        if heading == heading_of(configuration):
            return
        if heading != heading_of(body):
            sys.exit(f"{path} was edited, and does not derive from this library and these options: move it away")
    path.write_text(f"{heading_of(configuration)}\n{configuration}")


def write_model(folder: Path, library: Path, configuration: str, script: str, helper: str) -> None:
    here, version = Path(__file__).parent, folder / "1"
    version.mkdir(parents=True, exist_ok=True)
    write_configuration(folder / "config.pbtxt", configuration)
    shutil.copy(here / script, version / "model.py")
    shutil.copy(here / helper, version)
    shutil.copy(library, version / "library.so.new")
    (version / "library.so.new").replace(version / "library.so")  # A running server keeps the old file.


def link_backend(root: Path, backend: Path) -> None:
    """The wheel has a stub for each Python, and Triton wants one of them beside the backend."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    backend.mkdir(parents=True, exist_ok=True)
    for file in [*(root / "backends/python").glob("*.*"), *(root / "python_backend_stubs" / version).iterdir()]:
        (backend / file.name).unlink(missing_ok=True)
        (backend / file.name).symlink_to(file)


def serve(folder: Path, port: int) -> NoReturn:
    package = importlib.util.find_spec("pytriton")
    if package is None or package.origin is None:
        sys.exit("tritonserver is missing: pip install nvidia-pytriton")
    root = Path(package.origin).with_name("tritonserver")
    link_backend(root, folder / "backends/python")
    libraries = [f"{sys.base_prefix}/lib", f"{root.parents[1]}/nvidia_pytriton.libs", os.getenv("LD_LIBRARY_PATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
    }
    options = [f"--model-repository={folder.parent}", f"--backend-directory={folder / 'backends'}"]
    options += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    # Triton has no switch for these, only a password. No header can carry one that has a line break.
    options.append(f"--http-restricted-api={MANAGEMENT_APIS}:management-key={secrets.token_hex(16)}\nclosed")
    os.execve(root / "bin/tritonserver", ["tritonserver", *options], environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="its file name, without .so, names the model")
    parser.add_argument("repository", type=Path)
    parser.add_argument("--write-only", action="store_true", help="for a Triton that you start yourself")
    parser.add_argument("--port", type=int, default=8000, help="on loopback")
    parser.add_argument("--instances", type=int, default=1)
    parser.add_argument("--threads", type=int, default=0, help="for each instance; 0 uses every processor")
    parser.add_argument("--batch-size", type=int, default=64, help="rows in one call")
    parser.add_argument("--memory-limit-mib", type=int, default=MEMORY_LIMIT_MIB, help="for each instance's call")
    options = parser.parse_args()

    folder, signature = options.repository.resolve() / options.library.stem, ingot.signature(options.library)
    if signature["state"]:
        write_model(
            folder,
            options.library,
            generation_configuration(signature, options),
            "triton_generate.py",
            "conversations.py",
        )
    else:
        entries = entries_of(signature)
        for name, entry in entries.items():
            folder = folder.with_name(options.library.stem + f".{name}" * (len(entries) > 1))
            configuration = configuration_of(entry, signature["device"], options)
            write_model(folder, options.library, configuration, "triton_model.py", "served_model.py")
    if not options.write_only:
        serve(folder, options.port)


if __name__ == "__main__":
    main()
