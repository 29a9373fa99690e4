#!/usr/bin/env python3
"""Compile Whisper into one library, from waveform to tokens, and transcribe WAV files with it, all at once.

`listen` runs the encoder and keeps the cross-attention's keys and values in the state, so each `step` only reads them.
"""

import argparse
import math
import sys
import wave
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import ingot

PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def split_heads(attention: Any, x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)


def attend(attention: Any, x: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: Any = None) -> Any:
    heads = F.scaled_dot_product_attention(split_heads(attention, attention.q_proj(x)), keys, values, mask)
    return attention.out_proj(heads.transpose(1, 2).flatten(2))


class Memory(nn.Module):
    """One attention's keys and values."""

    def __init__(self, attention: Any, length: int) -> None:
        super().__init__()
        self.keys, self.values = (
            nn.Buffer(torch.zeros(1, attention.num_heads, length, attention.head_dim)) for _ in "kv"
        )

    def write(self, attention: Any, x: torch.Tensor, positions: torch.Tensor) -> None:
        self.keys.index_copy_(2, positions, split_heads(attention, attention.k_proj(x)))
        self.values.index_copy_(2, positions, split_heads(attention, attention.v_proj(x)))


class Listen(nn.Module):
    def __init__(self, whisper: Any, extractor: Any, heard: nn.ModuleList) -> None:
        super().__init__()
        self.model, self.heard, self.hop = whisper.model, heard, extractor.hop_length
        size = extractor.n_fft
        angles = torch.outer(torch.arange(size // 2 + 1), torch.arange(size)).double() * (2 * math.pi / size)
        self.fourier = nn.Buffer((torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(size)).float()[:, None])
        self.mels = nn.Buffer(torch.tensor(extractor.mel_filters).float().t().contiguous())

    def forward(self, waveform: torch.Tensor) -> None:
        padded = F.pad(waveform[None, None], [self.fourier.shape[-1] // 2] * 2, "reflect")
        power = F.conv1d(padded, self.fourier, stride=self.hop)[..., :-1].square().unflatten(1, (2, -1)).sum(1)
        levels = (self.mels @ power).clamp(min=1e-10).log10()
        sound = self.model.encoder((levels.maximum(levels.max() - 8) + 4) / 4).last_hidden_state
        for layer, memory in zip(self.model.decoder.layers, self.heard, strict=True):
            memory.write(layer.encoder_attn, sound, torch.arange(sound.shape[1]))


class Step(nn.Module):
    def __init__(self, whisper: Any, heard: nn.ModuleList) -> None:
        super().__init__()
        self.decoder, self.head, self.heard = whisper.model.decoder, whisper.proj_out, heard
        self.capacity = whisper.config.max_target_positions
        self.said = nn.ModuleList(Memory(layer.self_attn, self.capacity) for layer in self.decoder.layers)
        tokens, rules = torch.arange(whisper.config.vocab_size), whisper.generation_config
        self.never = nn.Buffer(torch.isin(tokens, torch.tensor(rules.suppress_tokens)))
        self.not_first = nn.Buffer(torch.isin(tokens, torch.tensor(rules.begin_suppress_tokens)))

    def forward(self, token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        x = (self.decoder.embed_tokens(token) + self.decoder.embed_positions.weight[position])[None]
        is_visible = torch.arange(self.capacity)[None] <= position
        for layer, said, heard in zip(self.decoder.layers, self.said, self.heard, strict=True):
            normed = layer.self_attn_layer_norm(x)
            said.write(layer.self_attn, normed, position)
            x = x + attend(layer.self_attn, normed, said.keys, said.values, is_visible)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), heard.keys, heard.values)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        is_barred = self.never | (self.not_first & (position == len(PROMPT) - 1))
        return self.head(self.decoder.layer_norm(x[0])).masked_fill(is_barred, -torch.inf).argmax(-1)


def compile_model(whisper: Any, extractor: Any, library: Path) -> None:
    length = whisper.config.max_source_positions
    heard = nn.ModuleList(Memory(layer.encoder_attn, length) for layer in whisper.model.decoder.layers)
    programs = {
        "listen": ingot.export(Listen(whisper, extractor, heard), (torch.zeros(extractor.n_samples),)),
        "step": ingot.export(Step(whisper, heard), (torch.tensor([1]), torch.tensor([2]))),
    }
    library.parent.mkdir(parents=True, exist_ok=True)
    ingot.compile(programs, library)


def transcribe(model: ingot.Model, waveforms: torch.Tensor, prompt: list[int], end: int, most: int) -> list[list[int]]:
    states, texts = [model.new_state() for _ in waveforms], [list(prompt) for _ in waveforms]
    model.entries["listen"].batch(states, waveforms)
    for position in range(most - 1):
        if not (rows := [row for row, text in enumerate(texts) if text[-1] != end]):
            break
        tokens = torch.tensor([[texts[row][position]] for row in rows])
        chosen = model.entries["step"].batch([states[row] for row in rows], tokens, torch.full_like(tokens, position))
        if position + 1 >= len(prompt):
            for row, token in zip(rows, chosen.flatten().tolist(), strict=True):
                texts[row].append(token)
    return [[token for token in text[len(prompt) :] if token != end] for text in texts]


def read_waveform(path: Path, extractor: Any) -> torch.Tensor:
    with wave.open(str(path)) as file:
        if (file.getsampwidth(), file.getframerate()) != (2, extractor.sampling_rate):
            sys.exit(f"{path} must have 16-bit samples at {extractor.sampling_rate} Hz")
        if not 0 < file.getnframes() <= extractor.n_samples:
            sys.exit(f"{path} must have some sound, and at most {extractor.chunk_length} seconds of it")
        samples = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16)
        waveform = samples.view(-1, file.getnchannels()).float().mean(1) / 32768
    return F.pad(waveform, (0, extractor.n_samples - len(waveform)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="of English speech")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a hub name or a folder")
    parser.add_argument("--library", type=Path, default=Path("build/samples/whisper.so"))
    parser.add_argument("--compare", action="store_true", help="check against transformers' greedy tokens")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    processor = WhisperProcessor.from_pretrained(options.model)
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    waveforms = torch.stack([read_waveform(path, extractor) for path in options.files])
    whisper = WhisperForConditionalGeneration.from_pretrained(options.model, dtype=torch.float32).eval()
    compile_model(whisper, extractor, options.library)
    prompt, end = tokenizer.convert_tokens_to_ids(PROMPT), tokenizer.eos_token_id
    texts = transcribe(ingot.load(options.library), waveforms, prompt, end, whisper.config.max_target_positions)
    for path, text in zip(options.files, texts, strict=True):
        print(f"{path}:{tokenizer.decode(text)}")
    if not options.compare:
        return 0

    features = extractor(list(waveforms.numpy()), sampling_rate=extractor.sampling_rate, return_tensors="pt")
    theirs = whisper.generate(features.input_features, language="en", task="transcribe", do_sample=False).tolist()
    are_equal = texts == [[token for token in text if token != end and token not in prompt] for text in theirs]
    print("the tokens are equal" if are_equal else "the tokens differ")
    return 0 if are_equal else 1


if __name__ == "__main__":
    sys.exit(main())
