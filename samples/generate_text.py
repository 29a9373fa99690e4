#!/usr/bin/env python3
"""Compile a language model's prefill and decode into one library, and hold conversations with it, all at once.

The two entry points share one copy of the weights. Each conversation has its own state: its key and value cache, and
its seed. The model is exported for one conversation, and `batch` steps them all in one call.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import ingot

PROMPTS = ["Explain what a compiler does.", "Tell me a story about a lighthouse."]


class NextTokenScores(torch.nn.Module):
    """transformers' exportable decoder, scoring only the last position."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        decoder = model.base_model
        decoder.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
        self.decoder = TorchExportableModuleWithStaticCache(decoder, batch_size=1, max_cache_len=context)
        self.head = model.get_output_embeddings()

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.head(self.decoder(input_ids=tokens, cache_position=positions)[:, -1])


class NextToken(NextTokenScores):
    """`sampling` holds the temperature, top-k and top-p. A temperature of 0 takes the best token, and a k of 0 any."""

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor, sampling: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        temperature, top_k, top_p = sampling.unbind()
        scores, order = super().forward(tokens, positions).float().sort(descending=True)
        ranks = torch.arange(scores.shape[-1])
        is_dropped = ((ranks >= top_k) & (top_k > 0)) | ((ranks > 0) & (temperature == 0))
        chances = (
            ((scores - scores[:, :1]) / temperature.clamp(min=1e-6)).masked_fill(is_dropped, -torch.inf).softmax(-1)
        )
        chances = chances.masked_fill((chances.cumsum(-1) - chances >= top_p) & (ranks > 0), 0)
        return order.gather(-1, torch.multinomial(chances, 1))


def example(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ones(1, count, dtype=torch.int64), torch.arange(count)


def compile_model(model: Any, context: int, library: Path, **options: Any) -> None:
    module, sampling = NextToken(model, context), torch.ones(3)
    length = torch.export.Dim("length", max=context - 1)
    programs = {
        "prefill": ingot.export(module, (*example(8), sampling), dynamic_shapes=({1: length}, {0: length}, None)),
        "decode": ingot.export(module, (*example(1), sampling)),
    }
    library.parent.mkdir(parents=True, exist_ok=True)
    ingot.compile(programs, library, **options)


def generate(
    model: ingot.Model, prompts: list[list[int]], count: int, stops: list[int], sampling: list[float]
) -> list[list[int]]:
    tensor = partial(torch.tensor, device="cuda" if model.target == "cuda" else "cpu")
    states, answers = [model.new_state() for _ in prompts], []
    for seed, (state, prompt) in enumerate(zip(states, prompts, strict=True)):
        state.seed(seed)
        prefill = model.with_state(state).entries["prefill"]
        answers.append([int(prefill(tensor([prompt]), tensor(range(len(prompt))), tensor(sampling)))])
    while rows := [row for row, answer in enumerate(answers) if len(answer) < count and answer[-1] not in stops]:
        tokens = model.entries["decode"].batch(
            [states[row] for row in rows],
            tensor([[answers[row][-1:]] for row in rows]),
            tensor([[len(prompts[row]) + len(answers[row]) - 1] for row in rows]),
            tensor([sampling] * len(rows)),
        )
        for row, token in zip(rows, tokens.flatten().tolist(), strict=True):
            answers[row].append(token)
    return answers


def generate_with_transformers(model: Any, prompt: list[int], *, count: int) -> list[int]:
    tokens = torch.tensor([prompt])
    whole = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False)
    return list(whole[0, len(prompt) :].tolist())


def timed(name: str, generator: Callable[[], list[list[int]]]) -> list[list[int]]:
    start = time.perf_counter()
    answers = generator()
    total = sum(map(len, answers))
    print(f"{name}: {total} tokens at {total / (time.perf_counter() - start):.1f} a second, prefill included")
    return answers


def encode(tokenizer: Any, text: str) -> list[int]:
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    return list(tokenizer(text).input_ids)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--library", type=Path, default=Path("build/samples/language_model.so"))
    parser.add_argument("--reuse", action="store_true", help="load the library that an earlier run wrote")
    parser.add_argument("--context", type=int, default=256, help="tokens that the cache holds")
    parser.add_argument("--tokens", type=int, default=50, help="tokens to generate")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--quantise", choices=["int8", "int4"])
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--top-k", type=int, default=0)
    parser.add_argument("--top-p", type=float, default=1.0)
    parser.add_argument("--compare", action="store_true", help="check and time against transformers' greedy tokens")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    prompts = [encode(tokenizer, text) for text in options.prompts]
    if max(map(len, prompts)) + options.tokens > options.context:
        parser.error("a prompt and its answer do not fit in --context")
    original = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    if not options.reuse:
        compile_model(original, options.context, options.library, device=options.device, quantise=options.quantise)
    model = ingot.load(options.library, threads=torch.get_num_threads())

    stop = original.generation_config.eos_token_id
    sampling = [options.temperature, options.top_k, options.top_p]
    ours = partial(generate, model, prompts, options.tokens, stop if isinstance(stop, list) else [stop], sampling)
    answers = ours()
    for text, answer in zip(options.prompts, answers, strict=True):
        print(f"> {text}\n{tokenizer.decode(answer, skip_special_tokens=True)}\n")
    if not options.compare:
        return 0

    generate_with_transformers(original, prompts[0], count=2)  # Warms it up.
    theirs = partial(generate_with_transformers, original, count=options.tokens)
    are_equal = answers == timed("ingot", ours) == timed("transformers", lambda: list(map(theirs, prompts)))
    print("the tokens are equal" if are_equal else "the tokens differ")
    return 0 if are_equal else 1


if __name__ == "__main__":
    sys.exit(main())
