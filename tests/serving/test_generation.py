"""A real language model behind Ray Serve and Triton, on loopback. tests/serving/run.sh compiles it."""

import json
import os
import queue
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
from transformers import AutoTokenizer

import ingot
from servers import SAMPLES, ports_beyond_loopback, serving

sys.path.insert(0, str(SAMPLES))
from conversations import Conversation, Conversations

LIBRARY = os.environ["INGOT_CHAT_LIBRARY"]
TOKENIZER = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPTS = [f"{'Once upon a time, ' * (number % 7)}there were {number}" for number in range(32)]


def answers(engine, prompts, count, temperature=0.8):
    """Each with its own seed, and a length of its own."""
    heard = [queue.SimpleQueue() for _ in prompts]
    for (seed, prompt), news in zip(prompts, heard, strict=True):
        tokens = TOKENIZER(prompt).input_ids
        engine.add(Conversation(tokens, count + seed % 5, (temperature, 40, 0.9), seed, frozenset([2]), news.put))
    return [list(iter(lambda news=news: item if isinstance(item := news.get(), int) else None, None)) for news in heard]


@pytest.fixture(scope="module")
def alone():
    return answers(Conversations(ingot.load(LIBRARY), 1), [*enumerate(PROMPTS)], 12)


def test_conversations_that_join_and_leave_say_what_they_say_alone(alone):
    assert answers(Conversations(ingot.load(LIBRARY), 12), [*enumerate(PROMPTS)], 12) == alone
    assert len({tuple(answer) for answer in alone}) > 25


def test_an_abandoned_conversation_frees_its_state():
    engine, news = Conversations(ingot.load(LIBRARY), 4), queue.SimpleQueue()
    engine.add(conversation := Conversation([5, 6], 200, (1, 0, 1), 0, frozenset(), news.put))
    news.get()
    conversation.is_abandoned = True
    answers(engine, [(0, "Hello")], 2)
    assert not engine.running
    assert len(conversation.tokens) < 20


def test_ray_serve_speaks_the_openai_protocol(alone, port, client):
    url = f"http://127.0.0.1:{port}/v1"
    connect = lambda key: openai.OpenAI(
        base_url=url, api_key=key, max_retries=0, http_client=httpx.Client(trust_env=False, timeout=120)
    )
    api = connect("right")

    def complete(seed, **more):
        settings = {"max_tokens": 12 + seed % 5, "temperature": 0.8, "top_p": 0.9, "extra_body": {"top_k": 40}}
        return api.completions.create(model="any", prompt=PROMPTS[seed], seed=seed, **settings | more)

    with tempfile.TemporaryDirectory() as scratch:
        environment = {"RAY_TMPDIR": scratch, "RAY_ADDRESS": "", "SERVING_TOKEN": "right"}
        is_ready = lambda: client.get(f"{url}/models").status_code == 401
        with serving("ray_openai.py", [LIBRARY, "--port", port], is_ready, environment) as server:
            expected = TOKENIZER.batch_decode(alone, skip_special_tokens=True)
            with ThreadPoolExecutor(16) as pool:
                assert [each.choices[0].text for each in pool.map(complete, range(32))] == expected
            assert "".join(chunk.choices[0].text for chunk in complete(3, stream=True)) == expected[3]
            stop = expected[4][9:17]
            chunks = [chunk.choices[0] for chunk in complete(4, stream=True, stop=[stop])]
            assert ("".join(each.text for each in chunks), chunks[-1].finish_reason) == (
                expected[4].partition(stop)[0],
                "stop",
            )

            question = {"model": "any", "messages": [{"role": "user", "content": "What is the capital of France?"}]}
            reply = api.chat.completions.create(**question, temperature=0, max_tokens=30)
            assert "Paris" in reply.choices[0].message.content
            *chunks, last = api.chat.completions.create(
                **question, temperature=0, max_tokens=30, stream=True, stream_options={"include_usage": True}
            )
            assert "".join(chunk.choices[0].delta.content for chunk in chunks) == reply.choices[0].message.content
            assert last.usage == reply.usage
            assert [model.id for model in api.models.list()] == ["ingot-chat"]

            with pytest.raises(openai.AuthenticationError):
                connect("wrong").models.list()
            for bad, message in [
                ({"temperature": -1}, "temperature"),
                ({"n": 2}, "n: "),
                ({"logprobs": 1}, "logprobs"),
            ]:
                with pytest.raises(openai.BadRequestError, match=message):
                    complete(0, **bad)
            with pytest.raises(openai.BadRequestError, match="must have 1 to 255"):
                api.completions.create(model="any", prompt="word " * 300)
            check_that_a_killed_replica_fails_only_its_own(complete, server)


def check_that_a_killed_replica_fails_only_its_own(complete, server):
    def finishes(stream):
        try:
            return [*stream][-1].choices[0].finish_reason is not None
        except (openai.APIError, httpx.HTTPError, IndexError):
            return False

    streams = [complete(seed, stream=True, max_tokens=200, temperature=2, top_p=1) for seed in range(12)]
    os.kill(ports_beyond_loopback(server)[0][0], signal.SIGKILL)
    assert 0 < sum(map(finishes, streams)) < len(streams)
    time.sleep(5)
    assert complete(0).choices[0].text


def test_triton_streams_tokens(alone, port, client, tmp_path):
    url = f"http://127.0.0.1:{port}/v2/models/chat"

    def generate(seed, **more):
        settings = {
            "max_tokens": 12 + seed % 5,
            "temperature": 0.8,
            "top_k": 40,
            "top_p": 0.9,
            "seed": seed,
            "stops": [2],
        }
        body = {"prompt": TOKENIZER(PROMPTS[seed]).input_ids} | settings | more
        lines = client.post(f"{url}/generate_stream", json=body).iter_lines()
        return [json.loads(line.removeprefix(b"data: ")) for line in lines if line]

    with serving("triton_serve.py", [LIBRARY, tmp_path, "--port", port], lambda: client.get(f"{url}/ready").ok):
        with ThreadPoolExecutor(16) as pool:
            assert [[event["token"] for event in events] for events in pool.map(generate, range(32))] == alone
        pieces = [np.ravel(event["token"]).tolist() for event in generate(4, tokens_per_response=5)]
        assert pieces == [alone[4][first : first + 5] for first in range(0, len(alone[4]), 5)]
        assert "no setting below 0" in generate(0, temperature=-1.0)[0]["error"]
        assert "index 99999" in generate(0, prompt=[99999])[0]["error"]
