#!/usr/bin/env python3
"""Models the inner loops of the float32 product on Neoverse cores with llvm-mca, as a share of the FMA peak."""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

ARCHIVE = Path(__file__).parents[2] / "build/libingot_kernels_neon.a"
CORES = ["neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2"]
FULL_TILE = re.compile(r"multiply_tiles<.*Operands\)(\d), .*FloatDot, 6, 2>")
OPERANDS = ["packed", "dense", "transposed left"]
TURNS = 200


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def fmas_in(loop: list[str]) -> int:
    return sum(line.startswith("fmla") for line in loop)


def inner_loops(function: str) -> Iterator[list[str]]:
    """The runs of instructions that end in a branch to their own start, and hold no other branch."""
    loop: list[tuple[int, str]] = []
    for address, instruction in re.findall(r"^ +([0-9a-f]+):\s+(.*)", function, re.MULTILINE):
        branch = re.match(r"((?:b|b\.\w+|[ct]bn?z)\s.*?)0x([0-9a-f]+) <", instruction)
        loop.append((int(address, 16), branch[1] + "." if branch else instruction))
        if branch:
            if any(place == int(branch[2], 16) for place, _ in loop):
                yield [text for place, text in loop if place >= int(branch[2], 16)]
            loop = []


def fmas_per_cycle(loop: list[str], core: str) -> float:
    report = output_of("llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={TURNS}", text="\n".join(loop))
    return fmas_in(loop) * TURNS / int(re.findall(r"Total Cycles: +(\d+)", report)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print each loop too")
    show = parser.parse_args().show
    only_fmas = [f"fmla v{sum}.4s, v30.4s, v31.4s" for sum in range(24)]
    peaks = {core: fmas_per_cycle(only_fmas, core) for core in CORES}
    print(f"{'operands':16} FMAs  other", *(f"{core:>12}" for core in CORES))
    for function in output_of("llvm-objdump-19", "-d", "-C", "--no-show-raw-insn", ARCHIVE).split("\n\n"):
        if not (tile := FULL_TILE.search(function.partition("\n")[0])):
            continue
        loops = list(inner_loops(function))
        # The shorter loops take the last few steps of the depth.
        for loop in (each for each in loops if fmas_in(each) == max(map(fmas_in, loops))):
            shares = (f"{fmas_per_cycle(loop, core) / peaks[core]:12.0%}" for core in CORES)
            print(f"{OPERANDS[int(tile[1])]:16} {fmas_in(loop):4} {len(loop) - fmas_in(loop):6}", *shares)
            if show:
                print(*loop, sep="\n")


if __name__ == "__main__":
    main()
