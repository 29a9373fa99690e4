#!/usr/bin/env python3
"""Write a folder of seeds for each parser, from the committed samples and from random programs."""

import argparse
import io
import re
import runpy
import struct
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

ROOT = Path(__file__).parents[2]
PARSERS = ["archive", "graph", "onnx", "pickle", "formula", "safetensors", "npy", "library", "signature"]
GUARDS = [
    "(L['x'].size()[0] % 3) == 1 and not L['n'] >= 2 ** 4",
    "max(1, math.trunc(0.5 * s0)) if 1 < s1 <= 9 else -s2 // 4 << 1",
    "Piecewise(ExprCondPair(Integer(1), Eq(Symbol('u0'), Integer(0))), ExprCondPair(Float('0.5', precision=53), true))",
    "CeilToInt(FloatPow(ToFloat(ModularIndexing(s0, 2, s1)), IntTrueDiv(s3, Rational(1, 2))))",
]


def entries_of(archive: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name: file.read(name) for name in file.namelist()}


def unchecked_zip(entries: dict[str, bytes], compression: int = zipfile.ZIP_STORED) -> bytes:
    """Its checksums are zero, which lets damage through."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in entries.items():
            inner = unchecked_zip(entries_of(content)) if content.startswith(b"PK") else content
            file.writestr(zipfile.ZipInfo(name), inner, compression)
            file.filelist[-1].CRC = 0
    return buffer.getvalue()


def seeds_in_archive(archive: bytes) -> Iterator[tuple[str, bytes]]:
    entries = entries_of(archive)
    yield "archive", unchecked_zip(entries)
    yield "archive", unchecked_zip(entries, zipfile.ZIP_DEFLATED)
    yield "graph", unchecked_zip({name: content for name, content in entries.items() if "_inputs" not in name})
    for content in entries.values():
        if content.startswith(b"PK"):
            yield from (("pickle", data) for name, data in entries_of(content).items() if name.endswith(".pkl"))
        yield from (("formula", text) for text in re.findall(rb'"expr_str": "(.*?)"', content))


def seeds_of_tensors() -> Iterator[tuple[str, bytes]]:
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype("f4"), np.asfortranarray(grid).astype(">i2"), grid > 2, np.array(1.5), np.ones((0, 2))]
    for version, array in zip([(1, 0), (2, 0), (3, 0), None, None], arrays, strict=True):
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, array, version)
        yield "npy", buffer.getvalue()
    yield "safetensors", safetensors.numpy.save({"a.é": arrays[0], 'b"\n': arrays[2], "c": arrays[3]}, {"note": "x"})
    header = rb'{"\u00e9\ud83d\ude00":{"dtype":"BF16","shape":[0],"data_offsets":[0,0]}}'
    yield "safetensors", struct.pack("Q", len(header)) + header


def seeds_of_libraries(scratch: Path) -> Iterator[tuple[str, bytes]]:
    command = ROOT / "build/bin/ingot"
    samples = sorted(ROOT.glob("tests/data/pt2/torch-2.13/*.pt2"))
    for options in ([], ["--weights=external"]):
        yield "signature", subprocess.check_output([command, "inspect", "--json", *options, *samples])
    subprocess.run([command, "compile", samples[0], "--cpu=v3", "-o", scratch], check=True)
    yield "library", scratch.read_bytes()
    scratch.unlink()


def random_archives(count: int) -> Iterator[bytes]:
    """These need PyTorch, and use many more operators than the samples."""
    sys.path += [str(ROOT / "tests" / folder) for folder in ("random_programs", "acceptance", "python")]
    import torch

    from generate import generate
    from judge import Batch, export

    torch.fx.config.do_not_emit_stack_traces = True
    for seed in range(count):
        buffer = io.BytesIO()
        try:
            with torch.no_grad():
                torch.export.save(export(Batch([generate(seed)]), core=False), buffer)
        except Exception:  # PyTorch cannot export them all.
            continue
        yield buffer.getvalue()


def write_seeds(folder: Path, programs: int = 0) -> None:
    for parser in PARSERS:
        (folder / parser).mkdir(parents=True, exist_ok=True)
    archives = [path.read_bytes() for path in sorted(ROOT.glob("tests/data/pt2/*/*.pt2"))]
    archives += random_archives(programs) if programs else []
    seeds = [seed for archive in archives for seed in seeds_in_archive(archive)]
    seeds += [*seeds_of_tensors(), *seeds_of_libraries(folder / "library.so")]
    cases = runpy.run_path(str(ROOT / "tests/python/onnx_files/onnx_cases.py"))["CASES"]
    seeds += [("onnx", case.model().SerializeToString()) for case in cases.values()]
    seeds += [("formula", guard.encode()) for guard in GUARDS]
    for number, (parser, content) in enumerate(dict.fromkeys(seeds)):
        (folder / parser / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--programs", type=int, default=40, help="random programs to add")
    write_seeds(**vars(options.parse_args()))
