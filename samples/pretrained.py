#!/usr/bin/env python3
"""Compile three pretrained Hugging Face models, and compare them with PyTorch at sizes other than the example's.

Needs torch, transformers and ingot. The weights (about 600 MB) are downloaded on first use.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from torch.export import Dim

import ingot

TOLERANCE = 1e-4  # Of the error's norm, relative to the result's.


class FirstResult(torch.nn.Module):
    """A model from one tensor to one tensor."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


@dataclass
class Subject:
    model: torch.nn.Module
    inputs: list[torch.Tensor]  # The first is the export example.
    dynamic_axes: tuple[int, ...]


def language_model(name: str) -> Subject:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = tokenizer("An ingot is a piece of metal, cast into a shape that suits further work.", return_tensors="pt")
    ids = text["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return Subject(model, [ids[:, :12].reshape(2, 6), ids, ids[:, :3], ids[:, :1]], (0, 1))


def image_classifier(name: str) -> Subject:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return Subject(
        model, [torch.randn(2, 3, 224, 224), torch.randn(1, 3, 160, 256), torch.randn(1, 3, 32, 40)], (0, 2, 3)
    )


def speech_encoder(name: str) -> Subject:
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    time = torch.arange(5 * 16_000) / 16_000
    chirps = [torch.sin(rate * time**2).numpy() for rate in (900, 2500)]
    features = extract(chirps, sampling_rate=16_000, return_tensors="pt")["input_features"]
    return Subject(transformers.WhisperModel.from_pretrained(name).encoder, [features, features[1:]], (0,))


SUBJECTS: dict[str, Callable[[str], Subject]] = {
    "distilbert/distilgpt2": language_model,
    "microsoft/resnet-50": image_classifier,
    "openai/whisper-tiny": speech_encoder,
}


@torch.no_grad()
def matches(name: str, folder: Path) -> bool:
    subject = SUBJECTS[name](name)
    module = FirstResult(subject.model)
    shapes = (dict.fromkeys(subject.dynamic_axes, Dim.DYNAMIC),)
    ingot.compile(ingot.export(module, (subject.inputs[0],), dynamic_shapes=shapes), folder / "model.so")
    compiled = ingot.load(folder / "model.so")
    errors = []
    for x in subject.inputs:
        expected = module(x)
        errors.append(float((compiled(x) - expected).norm() / expected.norm()))
        print(f"{name} on {list(x.shape)}: relative error {errors[-1]:.1e}", flush=True)
    return all(error <= TOLERANCE for error in errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SUBJECTS, action="append", help="check only this one; may be repeated")
    torch.manual_seed(0)
    failed = []
    for name in parser.parse_args().model or SUBJECTS:
        with tempfile.TemporaryDirectory() as folder:
            if not matches(name, Path(folder)):
                failed.append(name)
    print(f"differ from PyTorch: {', '.join(failed)}" if failed else "all match PyTorch")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
