"""Files of every release are read, and any other file gets a message that says what is wrong with it."""

import io
import json
import os
import random
import resource
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch

import ingot
from exports import assert_like_eager, compiled, loaded, saved

DATA = Path(__file__).parents[1] / "data/pt2"
SAMPLES = sorted(DATA.glob("*/*.pt2"))
MLP = DATA / "torch-2.13/mlp.pt2"
GRAPH, WEIGHTS = "models/model.json", "model_weights_config.json"


def decoded(tensor):
    return torch.tensor(tensor["data"], dtype=getattr(torch, tensor["dtype"])).view(tensor["shape"])


def assert_gives_recorded_results(model, sample):
    for call in json.loads(sample.with_suffix(".json").read_text())["calls"]:
        results = model(*map(decoded, call["inputs"]))
        torch.testing.assert_close(
            results if isinstance(results, tuple) else [results], [*map(decoded, call["outputs"])]
        )


def run(*args):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    return subprocess.run(["ingot", *map(str, args)], capture_output=True, text=True, timeout=20, preexec_fn=limit)


def refusal(archive):
    """What compiling says. It must leave an older output alone."""
    output = archive.with_name("old.so")
    output.write_text("old")
    done = run("compile", archive, "-o", output)
    assert (done.returncode, output.read_text()) == (1, "old"), done.stderr
    return done.stderr


def rezipped(source, target, edit=lambda name, content: content, rename=str, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in old.namelist():
            new.writestr(rename(name), edit(name, old.read(name)))
    return target


def replacing(entry, old, new):
    def edit(name, content):
        if not name.endswith(entry):
            return content
        assert old.encode() in content
        return content.replace(old.encode(), new.encode())

    return edit


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_sample_gives_its_recorded_results(sample, tmp_path):
    is_unguarded = sample.parent.name in ("torch-2.6", "torch-2.7", "torch-2.8")
    if is_unguarded:
        with pytest.raises(ingot.Error, match="before 2.9.*--trust-unguarded"):
            loaded(sample, tmp_path)
    assert_gives_recorded_results(loaded(sample, tmp_path, trust_unguarded=is_unguarded), sample)


@pytest.mark.parametrize("release", ["2.6", "2.13"])
def test_archive_zipped_again_is_read(release, tmp_path):
    sample = DATA / f"torch-{release}/mlp.pt2"
    archive = rezipped(sample, tmp_path / "mó del.zip", rename="é f/{}".format, compression=zipfile.ZIP_DEFLATED)
    assert_gives_recorded_results(loaded(archive, tmp_path, trust_unguarded=True), sample)


def test_bare_infinity_of_old_files_is_read(tmp_path):
    sample = DATA / "torch-2.6/nonzero.pt2"
    edit = replacing(".json", '"other", "arg": {"as_int": 0}', '"other", "arg": {"as_float": -Infinity}')
    model = loaded(rezipped(sample, tmp_path / "m.pt2", edit), tmp_path, trust_unguarded=True)
    positions, _ = model(-torch.ones(2, 2), torch.tensor(1))
    assert positions.flatten().tolist() == [0, 1, 2, 3]


def write_zip(path, *names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "pt2")


FOREIGN = {
    "empty": lambda path: path.write_bytes(b""),
    "unknown format": lambda path: path.write_text("<html>404</html>"),
    "Git LFS": lambda path: path.write_text("version https://git-lfs"),
    "safetensors": lambda path: path.write_bytes(b"\x02\0\0\0\0\0\0\0{}"),
    "torch.save checkpoint": lambda path: torch.save({"w": torch.ones(2)}, path),
    "checkpoint": lambda path: torch.save({}, path, _use_new_zipfile_serialization=False),
    "TorchScript": lambda path: write_zip(path, "m/data.pkl", "m/constants.pkl"),
    "AOTInductor": lambda path: write_zip(path, "m/archive_format", "m/data/aotinductor/model/m.so"),
    "failed torch.export.save": lambda path: write_zip(path, "m/archive_format"),
    "unzip it": lambda path: write_zip(path, "download/model.pt2"),
    "something else": lambda path: write_zip(path, "notes.txt"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_file_is_named_with_the_way_to_export(kind, tmp_path):
    FOREIGN[kind](tmp_path / "m.pt2")
    message = refusal(tmp_path / "m.pt2")
    assert kind in message and "torch.export.save(torch.export.export(" in message


EDITS = {
    "schema 9.20": replacing(GRAPH, '"major": 8', '"major": 9'),
    "malformed": replacing(GRAPH, '"nodes"', '"modes"'),
    "used before it is defined": replacing(
        GRAPH, '"outputs": [{"as_tensor": {"name": "relu"', '"outputs": [{"as_tensor": {"name": "r"'
    ),
    "the file records int32[3, 4]": replacing(GRAPH, '"relu": {"dtype": 7', '"relu": {"dtype": 4'),
    "complex32 are not supported": replacing(GRAPH, '"x": {"dtype": 7', '"x": {"dtype": 9'),
    "nests deeper": replacing(GRAPH, '"guards_code": []', '"guards_code": ' + "[" * 10**5),
    "more than 20000000 values": replacing(GRAPH, '"guards_code": []', '"x": [' + "[]," * 10**7 + "0]"),
    "multiplies more than 256": replacing(
        GRAPH, '"guards_code": []', f'''"guards_code": ["{"(" * 20}L['x'].size()[0]{")**8" * 20} > 3"]'''
    ),
    "an expression nests deeper than 20000": replacing(
        GRAPH, '"guards_code": []', f""""guards_code": ["L['x'].size()[0]*1.5{"+1" * 20_000} > 0"]"""
    ),
    "'x._based.size().0' is not": replacing(
        GRAPH, '"guards_code": []', """"guards_code": ["L['x']._based.size()[0]"]"""
    ),
    "cannot enforce the guard": replacing(GRAPH, '"guards_code": []', '"guards_code": ["open(1)"]'),
    "reaches byte": replacing(WEIGHTS, '"storage_offset": {"as_int": 0}', '"storage_offset": {"as_int": 1}'),
    "no entry": replacing(WEIGHTS, "weight_0", "../../../weight_0"),
    "custom object": replacing(WEIGHTS, '"use_pickle": false', '"use_pickle": true'),
    "fake or meta": lambda name, content: b"" if "weight_" in name else content,
    "big-endian": replacing("byteorder", "little", "big"),
}


@pytest.mark.parametrize("words", EDITS)
def test_inconsistent_archive_is_refused(words, tmp_path):
    assert words in refusal(rezipped(MLP, tmp_path / "m.pt2", EDITS[words]))


def test_an_archive_inside_the_archive_may_not_inflate(tmp_path):
    def edit(name, content):
        if not name.endswith("serialized_state_dict.pt"):
            return content
        padded = lambda name, content: content + bytes(10**6) if name.endswith(".pkl") else content
        return rezipped(io.BytesIO(content), io.BytesIO(), padded, compression=zipfile.ZIP_DEFLATED).getvalue()

    assert "too many for an archive" in refusal(rezipped(DATA / "torch-2.6/mlp.pt2", tmp_path / "m.pt2", edit))


def test_newer_minor_schema_is_read(tmp_path):
    edit = replacing(GRAPH, '"minor": 20}', '"minor": 99}, "novelty": [1]')
    assert run("inspect", rezipped(MLP, tmp_path / "m.pt2", edit)).returncode == 0


def test_truncated_file_and_flipped_weight_are_refused(tmp_path):
    whole = MLP.read_bytes()
    (tmp_path / "m.pt2").write_bytes(whole[:-100])
    assert "truncated" in refusal(tmp_path / "m.pt2")
    weight = zipfile.ZipFile(MLP).read("mlp/data/weights/weight_0")
    (tmp_path / "m.pt2").write_bytes(whole.replace(weight, weight[::-1]))
    assert "checksum" in refusal(tmp_path / "m.pt2")


HOSTILE = 'a"b\\c\n*/ %n {} ../é \x1b[2J \u202e\n#error x\\'


def test_text_from_the_file_stays_text(tmp_path):
    def edit(name, content):
        if name.endswith((GRAPH, WEIGHTS)):
            for plain in ("make_samples.py", "fc1.weight", '"x"', "fc2,", '"relu"'):
                word = plain.strip('",')
                content = content.replace(
                    plain.encode(), plain.replace(word, word + json.dumps(HOSTILE)[1:-1]).encode()
                )
        return content

    archive = rezipped(MLP, tmp_path / "m.pt2", edit)
    done = run("compile", archive, "-o", tmp_path / "m.so", "--emit-source", tmp_path / "source")
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.pt2", "m.so", "source"]
    model = ingot.load(tmp_path / "m.so")
    assert_gives_recorded_results(model, MLP)
    with pytest.raises(ingot.Error, match="is 65 but must be at most 64") as refused:
        model(torch.zeros(65, 4))
    shown = run("inspect", tmp_path / "m.so").stdout + str(refused.value)
    assert "../é" in shown and "\x1b" not in shown and "\u202e" not in shown
    assert json.loads(run("inspect", tmp_path / "m.so", "--json").stdout)


VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**62, -(2**63), 2**64, 0.5, "", "x", "Symbol('s9')", [], {}, {"as_int": 0}]


def damaged_json(content, chance):
    """Replaces, removes or copies one value, so that the damage gets past the JSON parser."""
    root = json.loads(content)
    places, queue = [], [root]
    while queue:
        parent = queue.pop()
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        places += [(parent, key) for key in keys]
        queue += [parent[key] for key in keys if isinstance(parent[key], dict | list)]
    parent, key = chance.choice(places)
    if chance.random() < 0.2:
        del parent[key]
    else:
        alike = [other[name] for other, name in places if name == key]
        parent[key] = json.loads(json.dumps(chance.choice(chance.choice([VALUES, alike]))))
    return json.dumps(root)


def damaged_bytes(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4) if content else 0):
        content[chance.randrange(len(content))] = chance.choice([0, 255, chance.randrange(256)])
    return bytes(content)


def damaged_entry(name, content, chance):
    if not name.endswith(".pt"):
        return damaged_json(content, chance)
    inner = io.BytesIO()
    edit = lambda name, content: damaged_bytes(content, chance) if name.endswith(".pkl") else content
    return rezipped(io.BytesIO(content), inner, edit).getvalue()


def test_damaged_archive_compiles_or_is_refused(tmp_path):
    """INGOT_DAMAGED_ARCHIVES asks for a longer run."""
    for seed in range(int(os.environ.get("INGOT_DAMAGED_ARCHIVES", 60))):
        chance = random.Random(seed)
        sample, archive = chance.choice(SAMPLES), tmp_path / "m.pt2"
        if seed % 5 == 0:
            archive.write_bytes(damaged_bytes(sample.read_bytes(), chance))
        else:
            names = [name for name in zipfile.ZipFile(sample).namelist() if name.endswith((".json", ".pt"))]
            victim = chance.choice(names + [name for name in names if name.endswith((GRAPH, "program.json"))] * 6)
            rezipped(
                sample, archive, lambda name, old, v=victim, c=chance: damaged_entry(name, old, c) if name == v else old
            )
        done = run("compile", archive, "-o", tmp_path / "m.so", "--cpu", "x86-64-v3")
        assert done.returncode == 0 or (done.returncode == 1 and done.stderr), f"seed {seed}: {done.stderr}"


@torch.library.custom_op("tests::opaque", mutates_args=["x"])
def opaque(x: torch.Tensor) -> None:
    x.add_(1)


class Unsupported(torch.nn.Module):
    def forward(self, x):
        torch.linalg.ldl_factor_ex(x)  # Dead, so it does not count.
        opaque(x)
        return torch.linalg.eigvals(x).abs(), torch.linalg.eigvals(x + 1).abs()


@pytest.mark.parametrize("core", [False, True])
def test_unsupported_operators_are_listed_together_with_their_lines(core, tmp_path):
    message = refusal(saved(tmp_path, Unsupported(), (torch.ones(3, 3),), core=core))
    assert "tests.opaque.default at test_archives.py:" in message and ": opaque(x)" in message
    assert "(2 times) at test_archives.py:" in message and "ldl" not in message


def test_weights_of_any_layout_are_read(tmp_path):
    module, whole = torch.nn.Module(), torch.randn(6, 8)
    layouts = [
        whole.t(),
        whole[1::2, 2:],
        whole[2].expand(3, 8),
        whole[3, 4],
        torch.ones(0, 2),
        whole.bfloat16(),
        whole > 0,
    ]
    for number, layout in enumerate(layouts):
        module.register_buffer(f"b{number}", layout, persistent=number % 2 == 0)
    module.forward = lambda x: [buffer * x for buffer in module.buffers()]
    assert_like_eager(compiled(tmp_path, module, (torch.tensor(2.0),)), module, torch.tensor(3.0))


def saved_as_from_a_gpu(folder, *views):
    """PyTorch keeps the views' layouts, and of their memory a dense copy of the first."""
    module = torch.nn.Module()
    for number, view in enumerate(views):
        module.register_buffer(f"b{number}", view)
    module.forward = lambda x: [buffer * x for buffer in module.buffers()]

    def edit(name, content):
        if name.endswith("weights_config.json"):
            return content.replace(b'"cpu"', b'"cuda"')
        return bytes(views[0].clone().untyped_storage()) if name.endswith("/weight_0") else content

    return module, rezipped(saved(folder, module, (torch.tensor(2.0),)), folder / "gpu.pt2", edit)


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_a_gpus_strided_weights_are_read_as_they_were_copied(tmp_path):
    whole = torch.randn(6, 8)
    for view in (
        whole[1::2, 2:],
        whole.t(),
        whole.t()[1::3],
        whole[:, :1].expand(6, 8),
        whole.t()[:, None].expand(8, 2, 6),
    ):
        module, archive = saved_as_from_a_gpu(tmp_path, view)
        ingot.compile(archive, tmp_path / "model.so")
        assert_like_eager(ingot.load(tmp_path / "model.so"), module, torch.tensor(3.0))
    assert "PyTorch saves only one" in refusal(saved_as_from_a_gpu(tmp_path, *whole.chunk(2, 1))[1])


def tallying(path, forward, start=10.0):
    module = torch.nn.Module()
    module.register_buffer("total", torch.full((2,), start))
    module.forward = lambda x: forward(module.total, x)
    torch.export.save(torch.export.export(module, (torch.ones(2),)), path)
    return path


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_an_entry_point_reads_what_another_wrote(weights, tmp_path, capsys):
    add = lambda total, x: total.add_(x).clone()
    programs = {"read": tallying(tmp_path / "read.pt2", torch.mul), "add": tallying(tmp_path / "add.pt2", add)}
    ingot.compile(programs, tmp_path / "m.so", cpu="v3", weights=weights)
    assert not capsys.readouterr().err
    model = ingot.load(tmp_path / "m.so", weights={"total": torch.full((2,), 10.0)} if weights == "external" else None)
    x = torch.tensor([1.0, 2.0])
    assert model.entries["read"](x).tolist() == [10, 20]
    model.entries["add"](x)
    assert model.entries["read"](x).tolist() == [11, 24]


def test_state_with_two_first_values_is_shared_only_if_the_user_says_so(tmp_path):
    add = lambda total, x: total.add_(x).clone()
    programs = {"a": tallying(tmp_path / "a.pt2", add), "b": tallying(tmp_path / "b.pt2", add, 0.0)}
    with pytest.raises(ingot.Error, match="'total', but with different values"):
        ingot.compile(programs, tmp_path / "m.so", cpu="v3")
    ingot.compile(programs, tmp_path / "m.so", cpu="v3", rename_state=["b:total=total"])
    assert ingot.load(tmp_path / "m.so").entries["b"](torch.ones(2)).tolist() == [11, 11]


def test_views_that_together_expand_too_far_are_refused(tmp_path):
    module = torch.nn.Module()
    for number in range(16):
        module.register_buffer(f"b{number}", torch.ones(1).expand(2**27))
    module.forward = lambda x: x + sum(buffer[0] for buffer in module.buffers())
    done = run("inspect", saved(tmp_path, module, (torch.ones(1),)), "--weights=external")
    assert done.returncode == 1 and "expand 64 bytes to 8589934592" in done.stderr


def test_vast_constant_work_is_left_to_run_time(tmp_path):
    function = lambda x: x + torch.arange(2**42).sin().sum() + torch.arange(2**33).cos().sort().values[-1]
    assert run("compile", saved(tmp_path, function, (torch.ones(2),)), "-o", tmp_path / "m.so").returncode == 0
