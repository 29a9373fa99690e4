"""Calls an arm64 library in qemu, as `ingot.load` would call it here. emulated_host.c describes the messages."""

import json
import struct
import subprocess
import weakref
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
# Each takes other instructions for narrow weights.
PROCESSORS = {"plain": "a64fx", "dot": "neoverse-n1", "max": "max"}
TYPE_CODES = {
    0: (torch.int8, torch.int16, torch.int32, torch.int64),
    1: (torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    2: (torch.float16, torch.float32, torch.float64),
    4: (torch.bfloat16,),
    5: (torch.complex64, torch.complex128),
    6: (torch.bool,),
    10: (torch.float8_e4m3fn,),
    12: (torch.float8_e5m2,),
    14: (torch.float8_e8m0fnu,),
}
TYPE_WORDS = {each: code | each.itemsize << 11 | 1 << 16 for code, types in TYPE_CODES.items() for each in types}
TYPES = {word: each for each, word in TYPE_WORDS.items()}


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def bytes_under(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def as_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return leaf.resolve_conj().resolve_neg()
    return torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)


class Emulated:
    def __init__(self, library: Path, processor: str, threads: int = 2) -> None:
        from ingot._trees import Parameters, builder_of

        host = library.with_suffix(".host")
        flags = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-O1", f"-I{HERE}/../../runtime/include"]
        subprocess.run(["clang-19", *flags, HERE / "emulated_host.c", "-o", host], check=True)
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", PROCESSORS[processor]]
        process = subprocess.Popen([*qemu, host, library, str(threads)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, process.communicate)
        assert process.stdin and process.stdout
        self.requests, self.answers = process.stdin, process.stdout
        (self.entry,) = json.loads(self.read_block())["entries"]
        self.parameters, self.unflatten = Parameters(self.entry), builder_of(self.entry["results"])

    def __call__(self, *args: Any) -> Any:
        from ingot import Error

        inputs = [as_tensor(leaf) for leaf in self.parameters.flatten(args, {})]
        blocks = {each.untyped_storage().data_ptr(): bytes_under(each) for each in inputs}
        self.requests.write(words(len(blocks)))
        for block in blocks.values():
            self.requests.write(words(len(block)) + block.numpy().tobytes())
        self.requests.write(words(len(inputs)))
        for each in inputs:
            place = list(blocks).index(each.untyped_storage().data_ptr()), each.storage_offset() * each.itemsize
            self.requests.write(words(*place, TYPE_WORDS[each.dtype], each.ndim, *each.shape, *each.stride()))
        self.requests.flush()

        message = self.read_block()
        for block in blocks.values():
            block.copy_(self.read_bytes())
        outputs = [(self.read_bytes().view(torch.int64).tolist(), self.read_bytes()) for _ in self.entry["outputs"]]
        if message:
            raise Error(message.decode())
        tensors = [data.view(TYPES[word]).reshape(sizes) for (word, _, *sizes), data in outputs]
        kinds = [leaf["kind"] for leaf in self.entry["outputs"]]
        return self.unflatten([x if kind == "tensor" else x.item() for x, kind in zip(tensors, kinds, strict=True)])

    def read_block(self) -> bytes:
        size = self.answers.read(8)
        assert size, "the emulated host has died"
        return self.answers.read(struct.unpack("q", size)[0])

    def read_bytes(self) -> torch.Tensor:
        block = bytearray(self.read_block())
        return torch.frombuffer(block, dtype=torch.uint8) if block else torch.empty(8, dtype=torch.uint8)[:0]
