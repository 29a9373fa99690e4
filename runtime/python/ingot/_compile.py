"""The `ingot compile` command as a function."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ingot._native import Error


def find_command() -> str:
    """The compiler that was built or installed with this package, or else the one on the PATH."""
    for folder in Path(__file__).resolve().parents[1:5]:  # As far as PREFIX in PREFIX/lib/python/site-packages.
        if (candidate := folder / "bin/ingot").is_file():
            return str(candidate)
    if found := shutil.which("ingot"):
        return found
    raise Error("the ingot command is not installed")


def archive_of(program: Any, spare_path: Path) -> str:
    if isinstance(program, str | os.PathLike):
        return os.path.abspath(program)
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(program, torch.export.ExportedProgram):
        raise Error(f"expected what torch.export.export returns, or a .pt2 file's path, not {type(program).__name__}")
    torch.export.save(program, spare_path)
    return str(spare_path)


def compile(
    program: Any,
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    cpu: Sequence[str] = (),
    cuda_arch: Sequence[str] = (),
    tf32: bool = False,
    emit_source: str | os.PathLike[str] | None = None,
    fuse: bool = True,
    weights: str = "embedded",
    custom_ops: Sequence[str] = (),
) -> None:
    """Compiles an exported program or a .pt2 file, or a dict of them by entry point, into the library `path`."""
    options = [f"--output={os.fspath(path)}", f"--device={device}", f"--weights={weights}"]
    for flag, values in (("--cpu", cpu), ("--cuda-arch", cuda_arch), ("--custom-op", custom_ops)):
        if values:
            options.append(f"{flag}={values if isinstance(values, str) else ','.join(values)}")
    if emit_source is not None:
        options.append(f"--emit-source={os.fspath(emit_source)}")
    if tf32:
        options.append("--tf32")
    if not fuse:
        options.append("--no-fuse")
    programs = program if isinstance(program, Mapping) else {"forward": program}
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        sources = [
            f"{name}={archive_of(source, Path(folder, f'{index}.pt2'))}"
            for index, (name, source) in enumerate(programs.items())
        ]
        command = [find_command(), "compile", *options, "--", *sources]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise Error(done.stderr.strip() or f"ingot compile ended with status {done.returncode}")
    sys.stderr.write(done.stderr)
