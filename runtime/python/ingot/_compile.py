"""The commands `ingot compile` and `ingot inspect` as functions."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ingot._export import Exported
from ingot._native import Error


def find_command() -> str:
    """The compiler that was built or installed with this package, or else the one on the PATH."""
    for folder in Path(__file__).resolve().parents[1:5]:  # As far as PREFIX in PREFIX/lib/python/site-packages.
        if (candidate := folder / "bin/ingot").is_file():
            return str(candidate)
    if found := shutil.which("ingot"):
        return found
    raise Error("the ingot command is not installed")


def signature(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A library's signature, read without loading it, so also where its device is missing."""
    command = [find_command(), "inspect", "--json", os.path.abspath(path)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise Error(done.stderr.strip())
    return dict(json.loads(done.stdout))


def programs_in(source: Any) -> Sequence[Any]:
    if isinstance(source, Exported):
        return source._programs
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.export.ExportedProgram):
        expected = "what ingot.export or torch.export.export returns, or a .pt2 or .onnx file's path"
        raise Error(f"expected {expected}, not {type(source).__name__}")
    return [source]


def archives_of(sources: Mapping[str, Any], folder: Path, trust_unguarded: bool) -> dict[str, Path]:
    """A file for each entry point. Those that are not files yet are written to `folder`."""
    live = {name: programs_in(each) for name, each in sources.items() if not isinstance(each, str | os.PathLike)}
    paths = {
        name: folder / f"{index}.pt2" if name in live else Path(os.path.abspath(source))
        for index, (name, source) in enumerate(sources.items())
    }
    if not live:
        return paths
    from ingot._exporting import graphs, saving, shared_state

    if not trust_unguarded and any(graphs.lost_its_guards(programs[0]) for programs in live.values()):
        raise Error(
            "the program was loaded and then decomposed, which loses its guards, so other sizes than the example's may "
            "give wrong results. Compile it as it was loaded or, if the model never branches on a size, pass "
            "trust_unguarded=True"
        )
    # Loading makes new tensors, so what such a program shared is known only by name.
    traced = {name: programs for name, programs in live.items() if not graphs.was_loaded(programs[0])}
    names = shared_state.state_names(traced) if len(traced) > 1 else {}
    for name, programs in live.items():
        saving.save(programs, paths[name], is_exact=isinstance(sources[name], Exported), state_names=names.get(name))
    return paths


def compile(
    program: Any,
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    cpu: Sequence[str] = (),
    cuda_arch: Sequence[str] = (),
    tf32: bool = False,
    quantise: str | None = None,
    emit_source: str | os.PathLike[str] | None = None,
    fuse: bool = True,
    weights: str = "embedded",
    custom_ops: Sequence[str] = (),
    trust_unguarded: bool = False,
    rename_state: Sequence[str] = (),
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Compiles an exported program, a .pt2 or .onnx file, or a dict of them by entry point, into `path`."""
    options = [f"--output={os.fspath(path)}", f"--device={device}", f"--weights={weights}"]
    for flag, values in (("--cpu", cpu), ("--cuda-arch", cuda_arch), ("--custom-op", custom_ops)):
        if values:
            options.append(f"{flag}={values if isinstance(values, str) else ','.join(values)}")
    if emit_source is not None:
        options.append(f"--emit-source={os.fspath(emit_source)}")
    if quantise is not None:
        options.append(f"--quantise={quantise}")
    if tf32:
        options.append("--tf32")
    if not fuse:
        options.append("--no-fuse")
    if trust_unguarded:
        options.append("--trust-unguarded")
    options += [
        f"--rename-state={each}" for each in ([rename_state] if isinstance(rename_state, str) else rename_state)
    ]
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str) or "=" in key or "\0" in key + value:
            raise Error(f"metadata must map strings without '=' to strings, with no NUL in either: {key!r} does not")
        options.append(f"--metadata={key}={value}")
    programs = program if isinstance(program, Mapping) else {"forward": program}
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        archives = archives_of(programs, Path(folder), trust_unguarded)
        sources = [f"{name}={archive}" for name, archive in archives.items()]
        command = [find_command(), "compile", *options, "--", *sources]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise Error(done.stderr.strip() or f"ingot compile ended with status {done.returncode}")
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
