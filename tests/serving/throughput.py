#!/usr/bin/env python3
"""Tokens a second through each server, beside the same conversations stepped directly, in interleaved rounds.

Run it in the environment of tests/serving/run.sh, with a library of samples/generate_text.py.
"""

import argparse
import contextlib
import json
import queue
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import requests
from transformers import AutoTokenizer

import ingot
from servers import SAMPLES, serving

sys.path.insert(0, str(SAMPLES))
from conversations import Conversation, Conversations

PROMPT = "Once upon a time, there were"
Client = Callable[[int], int]  # From a seed to the tokens that it was sent.


def directly(engine: Conversations, prompt: list[int], count: int, seed: int) -> int:
    ended: queue.SimpleQueue[object] = queue.SimpleQueue()
    hear = lambda item: None if isinstance(item, int) else ended.put(item)
    engine.add(conversation := Conversation(prompt, count, (1, 0, 1), seed, frozenset(), hear))
    ended.get()
    return len(conversation.tokens)


def events(url: str, body: dict[str, object]) -> list[bytes]:
    with requests.Session() as session:
        session.trust_env = False
        response = session.post(url, json=body, headers={"Connection": "close"})
    response.raise_for_status()
    return [line.removeprefix(b"data: ") for line in response.content.splitlines() if line]


def through_ray(port: int, count: int, seed: int) -> int:
    body = {"prompt": PROMPT, "max_tokens": count, "seed": seed, "stream": True}
    sent = events(f"http://127.0.0.1:{port}/v1/completions", body | {"stream_options": {"include_usage": True}})
    return int(json.loads(sent[-2])["usage"]["completion_tokens"])


def through_triton(port: int, name: str, prompt: list[int], count: int, at_once: int, seed: int) -> int:
    body = {"prompt": prompt, "max_tokens": count, "seed": seed, "tokens_per_response": at_once}
    sent = events(f"http://127.0.0.1:{port}/v2/models/{name}/generate_stream", body)
    return sum(np.size(json.loads(event)["token"]) for event in sent)


def answers(client: Client) -> bool:
    with contextlib.suppress(requests.HTTPError):
        return client(0) > 0
    return False


def rate_of(client: Client, clients: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients))) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--tokens-per-response", type=int, default=1, help="from Triton")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    prompt = AutoTokenizer.from_pretrained(options.model)(PROMPT).input_ids
    engine = Conversations(ingot.load(options.library, options.threads), options.clients)
    direct = partial(directly, engine, prompt, options.tokens)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    common = ["--port", port, "--threads", options.threads, "--batch-size", options.clients]
    with tempfile.TemporaryDirectory() as scratch:
        servers = {
            "ray_openai.py": (["--replicas", 1, "--model", options.model], partial(through_ray, port, options.tokens)),
            "triton_serve.py": (
                [f"{scratch}/models"],
                partial(
                    through_triton, port, options.library.stem, prompt, options.tokens, options.tokens_per_response
                ),
            ),
        }
        environment = {"RAY_TMPDIR": scratch, "RAY_ADDRESS": "", "SERVING_TOKEN": ""}
        for script, (arguments, client) in servers.items():
            with serving(script, [options.library, *arguments, *common], partial(answers, client), environment):
                rounds = [[rate_of(each, options.clients) for each in (client, direct)] for _ in range(3)]
            served, alone = map(statistics.median, zip(*rounds, strict=True))
            print(f"{script}: {served:.0f} tokens a second, {served / alone:.0%} of {alone:.0f} called directly")


if __name__ == "__main__":
    main()
