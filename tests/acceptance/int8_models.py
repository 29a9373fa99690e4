#!/usr/bin/env python3
"""Time ResNet-50 and BERT-base in int8, beside ONNX Runtime's int8 and ingot's float32.

Each engine gets its own tools' usual recipe: static for the convolutions, and dynamic for the transformer.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch  # First, for conda's newer libstdc++.

# isort: split
import onnxruntime
from onnxruntime import quantization as ort
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import ingot
from bench import keep_freed_memory, microseconds
from case import Case, export
from engines import Runner, onnx_model
from figures import Row, markdown
from harness import build, parser, select

IS_DYNAMIC = {"models.resnet50": False, "models.bert_base": True}


def compiled(program: torch.export.ExportedProgram, library: Path) -> Runner:
    torch.export.save(program, library.with_suffix(".pt2"))
    ingot.compile(library.with_suffix(".pt2"), library)
    return ingot.load(library, torch.get_num_threads())


def by_torchao(subject: Case, is_dynamic: bool) -> torch.export.ExportedProgram:
    for block in [each for each in subject.module.modules() if hasattr(each, "relu")]:
        del block.relu  # The quantiser cannot follow a module that is called twice.
        block.relu = torch.nn.functional.relu
    recipe = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    graph = export(subject).module()
    graph.graph.eliminate_dead_code()  # Nor one whose result is unused.
    graph = prepare_pt2e(graph, x86.X86InductorQuantizer().set_global(recipe))
    graph(*subject.calls[0])
    return torch.export.export(convert_pt2e(graph), subject.calls[0], dynamic_shapes=subject.dynamic_shapes)


class Calibration(ort.CalibrationDataReader):
    def __init__(self, feed: dict[str, Any]) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def by_onnx_runtime(subject: Case, is_dynamic: bool, folder: Path) -> Runner:
    wide, narrow = onnx_model(export(subject), folder), folder / "int8.onnx"
    names = [entry.name for entry in onnxruntime.InferenceSession(wide).get_inputs()]

    def feed(args: tuple[Any, ...]) -> dict[str, Any]:
        return {name: tensor.numpy() for name, tensor in zip(names, args, strict=True)}

    if is_dynamic:
        ort.quantize_dynamic(wide, narrow, op_types_to_quantize=["MatMul"], per_channel=True)
    else:
        ort.quantize_static(
            wide, narrow, Calibration(feed(subject.calls[0])), per_channel=True, activation_type=ort.QuantType.QUInt8
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(narrow, options, ["CPUExecutionProvider"])
    return lambda *args: session.run(None, feed(args))


def rows_of(name: str, folder: Path) -> list[Row]:
    subject, timing = build(name), argparse.Namespace(quick=False, seconds=0.3)
    runners = {
        "ingot": compiled(by_torchao(build(name), IS_DYNAMIC[name]), folder / "int8.so"),
        "ort": by_onnx_runtime(subject, IS_DYNAMIC[name], folder),
        "ingot, float32": compiled(export(subject), folder / "float32.so"),
    }
    rows = []
    for args in subject.calls:
        rounds = [{engine: microseconds(run, args, timing) for engine, run in runners.items()} for _ in range(5)]
        times = {engine: statistics.median(each[engine] for each in rounds) for engine in runners}
        rows.append(Row(name, list(args[0].shape), times, times["ort"] / times["ingot"]))
    return rows


def main() -> None:
    keep_freed_memory()
    torch.set_grad_enabled(False)
    rows = []
    for name in select(parser(__doc__).parse_args(list(IS_DYNAMIC))):
        with tempfile.TemporaryDirectory() as folder:
            rows += rows_of(name, Path(folder))
    print(markdown(rows, ["ingot", "ort", "ingot, float32"]))


if __name__ == "__main__":
    main()
