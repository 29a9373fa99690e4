#!/usr/bin/env python3
"""Serve a language model by the OpenAI protocol with Ray Serve: on this machine, or on the cluster in RAY_ADDRESS.

It answers /v1/completions, /v1/chat/completions and /v1/models. If SERVING_TOKEN is set, that is the API key.
"""

import argparse
import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal

import conversations
from conversations import Conversation, Conversations, capacity_of
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from ray_deployment import Provisions, Refusal, deploy, parse_options
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from transformers import AutoTokenizer, GenerationConfig

import ingot

BYTES_FOR_A_TOKEN = 256  # Of a request's body, at most.
# A GPU gives tokens faster than Python can send them one by one, so a replica spaces its streams' pieces.
SECONDS_FOR_A_PIECE = 0.004


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: str
    content: str | list[TextPart]


class Settings(BaseModel):
    """What the sample cannot do is refused, unless it is left at the protocol's default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str = ""
    prompt: str | None = None
    messages: list[Message] | None = Field(None, min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=2)
    top_k: int = Field(0, ge=0, le=1 << 24)
    top_p: float = Field(1.0, ge=0, le=1)
    seed: int = Field(default_factory=lambda: secrets.randbits(64))
    stop: (
        Annotated[str, Field(min_length=1)] | Annotated[list[Annotated[str, Field(min_length=1)]], Field(max_length=4)]
    ) = []
    stream: bool = False
    stream_options: dict[Literal["include_usage"], bool] = {}
    n: Literal[1] = 1
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)
    user: str = ""


def settings_of(body: bytes) -> Settings:
    try:
        return Settings(**{name: value for name, value in json.loads(body).items() if value is not None})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise Refusal(400, "; ".join(problems)) from None
    except (ValueError, AttributeError, RecursionError):
        raise Refusal(400, "the body must be a JSON object") from None


def settled_length(text: str, stops: list[str]) -> int:
    """The rest may yet become a stop, or a character whose bytes are incomplete."""
    text = text.rstrip("\ufffd")
    starts = range(max(0, len(text) - max(map(len, stops), default=0)), len(text))
    return next((start for start in starts if any(stop.startswith(text[start:]) for stop in stops)), len(text))


class Inbox:
    """What the stepping thread has to say of one conversation. It wakes the server's loop only if that waits."""

    def __init__(self) -> None:
        self.loop, self.items = asyncio.get_running_loop(), deque[int | str | Exception]()
        self.has_news, self.is_awaited = asyncio.Event(), False

    def hear(self, item: int | str | Exception) -> None:
        self.items.append(item)
        if self.is_awaited or not isinstance(item, int):
            self.is_awaited = False
            self.loop.call_soon_threadsafe(self.has_news.set)

    async def news(self, pause: float) -> list[int | str | Exception]:
        """Tokens gather for `pause` seconds, unless the conversation ends."""
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await self.has_news.wait()
        self.is_awaited = True
        while not self.items:
            await self.has_news.wait()
            self.has_news.clear()
        self.is_awaited = False
        self.has_news.clear()
        return [self.items.popleft() for _ in range(len(self.items))]


class Answer:
    def __init__(self, replica: "Replica", settings: Settings, is_chat: bool) -> None:
        self.replica, self.settings, self.is_chat = replica, settings, is_chat
        self.prompt, self.tokens = replica.encode(settings, is_chat), list[int]()
        room = replica.conversations.capacity - len(self.prompt)
        if not self.prompt or room < 1:
            raise Refusal(
                400,
                f"the prompt has {len(self.prompt)} tokens, and must have 1 to {replica.conversations.capacity - 1}",
            )
        self.most_tokens = min(settings.max_completion_tokens or settings.max_tokens or (room if is_chat else 16), room)
        self.heading = {"id": f"cmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": replica.name}

    def text(self) -> str:
        return str(
            self.replica.tokenizer.decode(self.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    async def pieces(self) -> AsyncGenerator[tuple[str, str | None], None]:
        """New text, and with the last of it why it ends. However this ends, the state is freed."""
        settings, inbox = self.settings, Inbox()
        sampling = settings.temperature, settings.top_k, settings.top_p
        conversation = Conversation(
            self.prompt, self.most_tokens, sampling, settings.seed, self.replica.stops, inbox.hear
        )
        stops, sent, reason = [settings.stop] if isinstance(settings.stop, str) else settings.stop, 0, None
        pause = 0.0
        self.replica.conversations.add(conversation)
        try:
            while reason is None:
                for item in await inbox.news(pause):
                    if isinstance(item, Exception):
                        raise Refusal(500, str(item))
                    if isinstance(item, str):
                        reason = item
                    else:
                        self.tokens.append(item)
                    text = self.text() if stops else ""
                    if found := [text.find(stop) for stop in stops if stop in text]:
                        yield text[sent : min(found)], "stop"
                        return
                text = self.text()
                end = len(text) if reason else settled_length(text, stops)
                if reason or end > sent:
                    yield text[sent:end], reason
                    sent, pause = end, SECONDS_FOR_A_PIECE * len(self.replica.conversations.running)
        finally:
            conversation.is_abandoned = True

    def reply(self, text: str, reason: str | None) -> dict[str, Any]:
        choice: dict[str, Any] = {"index": 0, "finish_reason": reason, "logprobs": None}
        if not self.is_chat:
            return self.heading | {"object": "text_completion", "choices": [choice | {"text": text}]}
        key, kind = ("delta", "chat.completion.chunk") if self.settings.stream else ("message", "chat.completion")
        return self.heading | {"object": kind, "choices": [choice | {key: {"role": "assistant", "content": text}}]}

    def usage(self) -> dict[str, Any]:
        counts = {"prompt_tokens": len(self.prompt), "completion_tokens": len(self.tokens)}
        return {"usage": counts | {"total_tokens": sum(counts.values())}}

    async def whole(self) -> dict[str, Any]:
        pieces = [piece async for piece in self.pieces()]
        return self.reply("".join(text for text, _ in pieces), pieces[-1][1]) | self.usage()

    async def events(self) -> AsyncIterator[str]:
        try:
            async with aclosing(self.pieces()) as pieces:
                async for piece in pieces:
                    yield event(self.reply(*piece))
        except Refusal as refusal:
            yield event(error_of(refusal))
        if self.settings.stream_options.get("include_usage"):
            yield event(self.reply("", None) | {"choices": []} | self.usage())
        yield "data: [DONE]\n\n"


def event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"


def error_of(refusal: Refusal) -> dict[str, Any]:
    return {
        "error": {"message": str(refusal), "type": "server_error" if refusal.status >= 500 else "invalid_request_error"}
    }


class Replica:
    def __init__(self, provisions: Provisions, tokenizer: Any, stops: frozenset[int]) -> None:
        options = provisions.options
        self.provisions, self.name, self.tokenizer, self.stops = provisions, options.name, tokenizer, stops
        with provisions.library() as path:
            model = ingot.load(path, options.threads, memory_limit=options.memory_limit_mib << 20)
        self.conversations = Conversations(model, options.batch_size)

    def encode(self, settings: Settings, is_chat: bool) -> list[int]:
        if (settings.messages is not None, settings.prompt is not None) != (is_chat, not is_chat):
            raise Refusal(400, "a chat takes messages, and a completion takes a prompt")
        messages = [
            {
                "role": each.role,
                "content": each.content
                if isinstance(each.content, str)
                else "".join(part.text for part in each.content),
            }
            for each in settings.messages or []
        ]
        try:
            if is_chat:
                return list(self.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids)
            return list(self.tokenizer(settings.prompt).input_ids)
        except Exception as error:  # A template raises what it likes.
            raise Refusal(400, f"the text cannot be made into tokens: {error}") from None

    async def __call__(self, request: Request) -> Response:
        endpoint = request.method, request.url.path.rpartition("/v1/")[2]
        try:
            body = await self.provisions.body_of(request, BYTES_FOR_A_TOKEN * (self.conversations.capacity + 16))
            if endpoint == ("GET", "models"):
                card = {"id": self.name, "object": "model", "created": 0, "owned_by": ""}
                return JSONResponse({"object": "list", "data": [card]})
            if endpoint not in (("POST", "completions"), ("POST", "chat/completions")):
                raise Refusal(404, "this serves /v1/completions, /v1/chat/completions and /v1/models")
            answer = Answer(self, settings_of(body), is_chat=endpoint[1] != "completions")
            if answer.settings.stream:
                return StreamingResponse(answer.events(), media_type="text/event-stream")
            return JSONResponse(await answer.whole())
        except Refusal as refusal:
            return Response(json.dumps(error_of(refusal)), refusal.status, refusal.headers, "application/json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for its tokenizer: a hub name or a folder"
    )
    options = parse_options(parser)
    signature = ingot.signature(options.library)
    capacity_of(signature)  # Fails here, not in a replica.
    ends = GenerationConfig.from_pretrained(options.model).eos_token_id
    stops = frozenset([ends] if isinstance(ends, int) else ends or [])
    deploy(
        Replica,
        options,
        [conversations],
        AutoTokenizer.from_pretrained(options.model),
        stops,
        gpus=int(signature["device"] == "cuda"),
    )


if __name__ == "__main__":
    main()
