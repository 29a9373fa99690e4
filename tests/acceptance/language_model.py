#!/usr/bin/env python3
"""Time a real language model at each width of its weights, beside llama.cpp, and report the perplexities.

Without --llama-cpp it measures ingot alone.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

import ingot

sys.path.append(str(Path(__file__).parents[2] / "samples"))
from generate_text import NextTokenScores, example

PROMPT, STEPS, CONTEXT = 128, 64, 256
WIDTHS = {"F16": None, "Q8_0": "int8", "Q4_0": "int4"}  # llama.cpp's types, and the --quantise of the same width.


def compile_widths(source: str, folder: Path) -> None:
    if all((folder / f"{name}.so").exists() for name in WIDTHS):
        return
    module = NextTokenScores(AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16).eval(), CONTEXT)
    length = torch.export.Dim("length", min=2, max=CONTEXT - 1)
    programs = {
        "prefill": ingot.export(module, example(8), dynamic_shapes=({1: length}, {0: length})),
        "decode": ingot.export(module, example(1)),
    }
    for name, quantise in WIDTHS.items():
        ingot.compile(programs, folder / f"{name}.so", quantise=quantise)


def ingot_rates(model: ingot.Model) -> tuple[float, float]:
    """Tokens a second, for a prompt and for the steps of an answer from an empty cache, as llama-bench counts."""
    prompt, token = example(PROMPT), example(1)[0]
    positions = torch.arange(STEPS).split(1)
    prefill, decode = model.with_state().entries["prefill"], model.with_state().entries["decode"]
    prefill(*prompt)
    start = time.perf_counter()
    prefill(*prompt)
    middle = time.perf_counter()
    for position in positions:
        decode(token, position)
    return PROMPT / (middle - start), STEPS / (time.perf_counter() - middle)


def ingot_perplexity(model: ingot.Model, tokens: torch.Tensor, chunks: int) -> float:
    """As llama-perplexity scores a text: the second half of each chunk."""
    losses = []
    for chunk in tokens[: chunks * CONTEXT].view(chunks, 1, CONTEXT):
        conversation = model.with_state()
        conversation.entries["prefill"](chunk[:, : CONTEXT // 2], torch.arange(CONTEXT // 2))
        for position in range(CONTEXT // 2, CONTEXT - 1):
            scores = conversation.entries["decode"](chunk[:, position : position + 1], torch.tensor([position]))
            losses.append(torch.nn.functional.cross_entropy(scores.float(), chunk[:, position + 1]))
    return float(torch.stack(losses).mean().exp())


class LlamaCpp:
    def __init__(self, tree: Path, source: str, folder: Path, threads: int) -> None:
        self.programs, self.folder, self.threads = tree / "build/bin", folder, threads
        if (folder / "Q4_0.gguf").exists():
            return
        weights = Path(cached_file(source, "config.json")).parent
        self.run(
            sys.executable, tree / "convert_hf_to_gguf.py", weights, "--outtype=f16", f"--outfile={folder}/F16.gguf"
        )
        for name in ("Q8_0", "Q4_0"):
            self.run(self.programs / "llama-quantize", folder / "F16.gguf", folder / f"{name}.gguf", name)

    @staticmethod
    def run(*command: Any) -> subprocess.CompletedProcess[str]:
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)

    def on(self, name: str, program: str, *options: Any) -> subprocess.CompletedProcess[str]:
        return self.run(self.programs / program, "-m", self.folder / f"{name}.gguf", "-t", self.threads, *options)

    def rates(self, name: str) -> tuple[float, float]:
        prompt, steps = json.loads(
            self.on(name, "llama-bench", "-p", PROMPT, "-n", STEPS, "-r", 1, "-o", "json").stdout
        )
        return prompt["avg_ts"], steps["avg_ts"]

    def perplexity(self, name: str, text: Path, chunks: int) -> float:
        log = self.on(name, "llama-perplexity", "-f", text, "-c", CONTEXT, "--chunks", chunks).stderr
        return float(re.findall(r"PPL = ([\d.]+)", log)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--llama-cpp", type=Path, help="its source tree, built natively in the folder build")
    parser.add_argument("--folder", type=Path, default=Path("build/language_model"), help="files found here are reused")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--chunks", type=int, default=4, help=f"of {CONTEXT} tokens, for the perplexity")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its idle workers would spin.
    options.folder.mkdir(parents=True, exist_ok=True)
    compile_widths(options.model, options.folder)
    peer = options.llama_cpp and LlamaCpp(options.llama_cpp, options.model, options.folder, threads)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(options.model)(options.text.read_text()).input_ids)

    print("| Width | Engine | MB | Prefill | Decode | Perplexity |\n|---|---|--:|--:|--:|--:|")
    for name in WIDTHS:
        model = ingot.load(options.folder / f"{name}.so", threads)
        engines = {"ingot": ("so", partial(ingot_rates, model), ingot_perplexity(model, tokens, options.chunks))}
        if peer:
            engines["llama.cpp"] = (
                "gguf",
                partial(peer.rates, name),
                peer.perplexity(name, options.text, options.chunks),
            )
        rounds = [[rates() for _, rates, _ in engines.values()] for _ in range(options.rounds)]
        for (engine, (suffix, _, perplexity)), rates in zip(engines.items(), zip(*rounds, strict=True), strict=True):
            prefill, decode = map(statistics.median, zip(*rates, strict=True))
            size = (options.folder / f"{name}.{suffix}").stat().st_size / 1e6
            print(f"| {name} | {engine} | {size:.0f} | {prefill:.0f} | {decode:.1f} | {perplexity:.2f} |", flush=True)


if __name__ == "__main__":
    main()
