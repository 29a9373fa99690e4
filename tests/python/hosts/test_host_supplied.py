"""What a host gives when it creates a model: external weights and custom operators."""

import json
import re
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.export import Dim, export
from torch.testing import assert_close

import ingot

ROWS = ({0: Dim.DYNAMIC},)


class Network(torch.nn.Module):
    """Weights that are tied, transposed, equal at export, folded, packed, mutated and unused. One stays inside."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(64, 32)
        self.first, self.second = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)
        self.norm = torch.nn.BatchNorm1d(32)
        self.head = torch.nn.Linear(32, 64, bias=False)
        self.head.weight = self.embed.weight
        self.second.weight = torch.nn.Parameter(self.first.weight.detach().T.contiguous().T)
        self.unused = torch.nn.Linear(2, 2)
        self.register_buffer("unread", torch.ones(3))
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("inside", torch.arange(32.0), persistent=False)

    def forward(self, ids):
        x = self.first(self.embed(ids)).relu() + self.inside.sqrt()
        return self.head(self.norm(self.second(x))) + self.calls.add_(1)


def retrained():
    network = Network().eval()
    for tensor in network.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) * 0.3 + 0.1)
    return network


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("external") / "network.so", Network().eval()
    entries = {
        "forward": export(network, (torch.arange(3),), dynamic_shapes=ROWS),
        "one": export(network, (torch.arange(1),)),
    }
    ingot.compile(entries, path, weights="external")
    return path


def without(network, name):
    return {key: value.contiguous() for key, value in network.state_dict().items() if key != name}


@pytest.mark.parametrize("dropped", [None, "embed.weight", "head.weight"])
def test_new_weights_are_a_new_model(external, tmp_path, dropped):
    networks, models = [retrained(), retrained()], []
    for network in networks:
        if dropped:
            save_file(without(network, dropped), tmp_path / "weights.safetensors", {"note": 'a "quoted" word'})
        models.append(
            ingot.load(external, weights=tmp_path / "weights.safetensors" if dropped else network.state_dict())
        )
    for network, model in zip(networks, models, strict=True):
        for entry, ids in (("forward", torch.arange(9) * 7), ("one", torch.tensor([5]))):
            assert_close(model.entries[entry](ids), network(ids), rtol=1e-4, atol=1e-4)


def test_the_library_holds_none_of_the_state_dict(external):
    signature = ingot.load(external, weights=retrained().state_dict()).signature
    assert signature["weights_bytes"] <= 32 * 4
    assert [entry["name"] for entry in signature["entries"]] == ["forward", "one"]
    assert {"name": "embed.weight", "tied_names": ["head.weight"], "dtype": "float32", "shape": [64, 32]} in signature[
        "external_weights"
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"first.bias": None}, "the weights lack first.bias"),
        ({"first.bias": torch.ones(31)}, r"weight first.bias has shape \[31\] but must have shape \[32\]"),
        ({"first.bias": torch.ones(32).half()}, "weight first.bias is float16 but must be float32"),
        ({"first.bias": torch.ones(32, device="meta")}, "cannot read the weight first.bias: .*meta"),
        ({"first.bias": torch.ones(32).to_sparse()}, "weight first.bias"),
        ({"first.bias": torch._efficientzerotensor(34)[2:]}, "weight first.bias is .* no memory of its own"),
        ({"head.weight": torch.ones(64, 32)}, "head.weight was tied to embed.weight"),
        ({"head.bias": torch.ones(64)}, "the weights have head.bias, which the exported module's state dict did not"),
        ({"inside": torch.ones(32)}, "the weights have inside, which"),
        ({f"third.{n}": torch.ones(1) for n in range(7)}, r"have third.0, (third.\d, ){3}third.4 and 2 more, which"),
        ({"first.bias": None, "first.offset": torch.ones(32)}, "lack first.bias, and have first.offset"),
    ],
)
def test_wrong_weights_are_refused(external, changes, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.load(external, weights=retrained().state_dict() | changes)


def test_entries_that_nothing_needs_may_be_given_or_not(external):
    weights = retrained().state_dict()
    for given in (weights | {"norm._extra_state": torch.ones(1)}, weights | {"unused.bias": None, "unread": None}):
        needed = [weight["name"] for weight in ingot.load(external, weights=given).signature["external_weights"]]
        assert {"unused.bias", "unread", "norm.num_batches_tracked"} <= weights.keys() - set(needed)


def save_shards(weights, path):
    shards = {name: f"model-{number % 3}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: weights[name] for name in weights if shards[name] == shard}, path.with_name(shard))
    path.write_text(
        json.dumps({"metadata": {"total_size": 1.5e9, "more": [None, True]}, "weight_map": shards}, indent=2)
    )


def save_with_null_metadata(weights, path):
    save_file(weights, path, {"a": "b"})
    path.write_bytes(path.read_bytes().replace(b'{"a":"b"}', b"null     "))


@pytest.mark.parametrize("save", [save_file, save_with_null_metadata, save_shards, torch.save])
def test_weights_as_they_are_saved(external, tmp_path, save):
    network, ids = retrained(), torch.arange(4)
    weights = network.state_dict() if save is torch.save else without(network, "head.weight")
    save(weights, tmp_path / "weights")
    save_file({"ids": ids}, tmp_path / "in")
    save_file({"y": network(ids).detach()}, tmp_path / "out")
    command = ["ingot", "run", external, "--weights-file=weights", "--input=in", "--expect=out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    network.calls.sub_(1)
    assert_close(ingot.load(external, weights=tmp_path / "weights")(ids), network(ids), rtol=1e-4, atol=1e-4)

    save(weights | {"head.bias": torch.ones(64)}, tmp_path / "weights")
    assert b"the weights have head.bias" in subprocess.run(command, cwd=tmp_path, capture_output=True).stderr


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.mkdir(), "is a folder: give its .safetensors file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda path: path.write_text('{"weight_map": {"a": "gone"}}'), "cannot open the weights '.*/gone'"),
        (lambda path: path.write_text('{"weight_map": {"a": "../b"}}'), "not beside it"),
        (lambda path: path.write_text('{"weight_map": {"a": "weights"}}'), "damaged"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "such as torch.save writes"),
        (lambda path: torch.save([torch.ones(1)], path), "not a state dict"),
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "torch.save file"),
    ],
)
def test_another_kind_of_file_is_named(external, tmp_path, write, message):
    write(tmp_path / "weights")
    with pytest.raises(ingot.Error, match=message):
        ingot.load(external, weights=tmp_path / "weights")
    done = subprocess.run(["ingot", "run", external, "--weights-file", tmp_path / "weights"], capture_output=True)
    assert done.returncode == 1 and re.search(message, done.stderr.decode())


def test_missing_damaged_and_unwanted_weights_are_refused(external, library, tmp_path):
    path = tmp_path / "weights.safetensors"
    for model, weights, message in [
        (external, None, "no weights"),
        (external, path, "No such file"),
        (library, {}, "holds its weights"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            ingot.load(model, weights=weights)
    save_file(without(retrained(), "head.weight"), path)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:5],
        whole[:200],
        whole[:-1],
        whole.replace(b"[32]", b"[33]"),
        whole.replace(b"]}", b"] "),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ingot.Error, match="damaged or cut short"):
            ingot.load(external, weights=path)


def mix(
    parts: list[Tensor], gain: float, mode: str, axes: list[int], bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    assert (mode, axes, bias) == ("süm", [1], None)
    total = (parts[0] + parts[1]) * gain
    return total.double().sum(axes), total > 0, total.bfloat16().T.contiguous()


def halve(x: Tensor) -> Tensor:
    return x / 2


for function in (mix, halve):
    torch.library.custom_op(f"sample::{function.__name__}", function, mutates_args=()).register_fake(function)


class Mixer(torch.nn.Module):
    def forward(self, x):
        total, signs, narrow = torch.ops.sample.mix([x.T.abs(), x.T], 1.5, "süm", [1], None)
        return total + 1, signs, narrow, torch.ops.sample.halve(x) + torch.ops.sample.halve(torch.ones(3))


@pytest.fixture(scope="module")
def mixer(tmp_path_factory):
    path, program = (
        tmp_path_factory.mktemp("custom") / "mixer.so",
        export(Mixer(), (torch.randn(4, 3),), dynamic_shapes=ROWS),
    )
    with pytest.raises(ingot.Error, match="with --custom-op sample::halve"):
        ingot.compile(program, path)
    ingot.compile(program, path, custom_ops=["sample::mix", "sample::halve"])
    return path


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_custom_operators(mixer, rows):
    x = torch.randn(rows, 3)
    model = ingot.load(mixer, operators={"sample::mix": mix, "sample::halve": torch.ops.sample.halve})
    assert_close(model(x), Mixer()(x))
    assert model.signature["custom_operators"] == ["sample::halve", "sample::mix"]


def stretch(x: Tensor, count: int, gain: float, is_negated: bool) -> Tensor:
    return (x + count) * (-gain if is_negated else gain)


torch.library.custom_op("sample::stretch", stretch, mutates_args=()).register_fake(lambda x, *_: torch.empty_like(x))


class Stretcher(torch.nn.Module):
    """Its operator takes numbers that are known only during the call."""

    def forward(self, x):
        once = torch.ops.sample.stretch(x, 5 - x.size(0), 0.1, True)
        return torch.ops.sample.stretch(once, x.argmax().item(), 2.0, False)


def test_numbers_reach_a_custom_operator(tmp_path):
    program = export(Stretcher(), (torch.randn(4, 3),), dynamic_shapes=ROWS)
    ingot.compile(program, tmp_path / "model.so", custom_ops=["sample::stretch"])
    model, x = ingot.load(tmp_path / "model.so", operators={"sample::stretch": stretch}), torch.randn(9, 3)
    assert_close(model(x), Stretcher()(x))


def raising(error):
    def function(x):
        raise error

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (None, "needs a function for the custom operator sample::halve"),
        (lambda x: 1 / 0, "sample::halve failed: ZeroDivisionError"),
        (raising(OSError("no file \udcff")), r"OSError: no file \\udcff"),
        (lambda x: x.double(), r"result 0 is float64\[2, 3\] but must be float32\[2, 3\]"),
        (lambda x: torch._efficientzerotensor(3, 3)[1:], "sample::halve failed: .*ZeroTensor"),
        (lambda x: x.div_(2), "must not mutate its argument 'x'"),
    ],
)
def test_a_bad_custom_operator_is_an_error(mixer, function, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.load(mixer, operators={"sample::mix": mix} | ({"sample::halve": function} if function else {}))(
            torch.ones(2, 3)
        )


def test_an_interrupt_in_a_custom_operator_stays_an_interrupt(mixer):
    model = ingot.load(mixer, operators={"sample::mix": mix, "sample::halve": raising(KeyboardInterrupt())})
    with pytest.raises(KeyboardInterrupt):
        model(torch.ones(2, 3))


def test_a_custom_operator_that_uses_its_own_calls_state_is_refused(tmp_path):
    class Tally(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(torch.ops.sample.halve(x)) + 0

    def meddle(x):
        if uses:
            uses.pop()()
        return halve(x)

    x = torch.ones(3)
    ingot.compile(export(Tally(), (x,)), tmp_path / "tally.so", custom_ops=["sample::halve"])
    model = ingot.load(tmp_path / "tally.so", operators={"sample::halve": meddle})
    uses = [lambda: model(x), model.state.reset, model.state.copy, lambda: model.state["total"]]
    while uses:
        with pytest.raises(ingot.Error, match="cannot use the state of the call that runs it"):
            model(x)
    assert_close(model(x), x / 2)
