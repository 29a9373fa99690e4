"""Which of the command's files goes to which input and output, and the formats that they may have."""

import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.export import export

import ingot
from programs import Function
from test_cli import run

IDS, MASK = np.array([5, 6, 7]), np.array([1, 1, 0])
RESULTS = {"kept": IDS * MASK, "rest": IDS - MASK}


def split(input_ids, attention_mask):
    return {"kept": input_ids * attention_mask, "rest": input_ids - attention_mask}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, ids, mask = tmp_path_factory.mktemp("tensors"), torch.tensor(IDS), torch.tensor(MASK)
    programs = {
        "forward": export(Function(split), (ids, mask)),
        "many": export(
            Function(lambda *xs: (torch.stack(xs), xs[0][:0], xs[0].sum() > 0)), tuple(map(torch.clone, [ids] * 12))
        ),
        "narrow": export(Function(lambda x: x.bfloat16()), (ids,)),
    }
    ingot.compile(programs, path / "m.so", cpu="v3")
    for name, array in {
        "input_ids": IDS,
        "attention_mask": MASK,
        "Attention_Mask": MASK,
        "a": IDS,
        "b": MASK,
        **RESULTS,
    }.items():
        np.save(path / name, array)
    np.savez(path / "named", attention_mask=MASK, input_ids=IDS)
    np.savez_compressed(path / "compressed", attention_mask=MASK, input_ids=IDS)
    np.savez(path / "ordered", IDS, MASK)
    np.savez(path / "mixed", MASK, input_ids=IDS)
    np.savez(path / "results", **RESULTS)
    np.savez(path / "objects", input_ids=np.array([None]))
    torch.save({"attention_mask": mask, "input_ids": ids}, path / "dict.pt")
    torch.save(OrderedDict(attention_mask=mask, input_ids=ids), path / "ordered.pth")
    torch.save(tuple(torch.stack([ids, mask], 1).unbind(1)), path / "views.pt")
    torch.save(mask, path / "attention_mask.pt")
    torch.save({"batch": {"input_ids": ids}}, path / "nested.pt")
    torch.save(ids, path / "legacy.pt", _use_new_zipfile_serialization=False)
    (path / "unread.pt2").write_text("reading it would fail first")
    (path / "short.npz").write_bytes((path / "named.npz").read_bytes()[:-30])
    with zipfile.ZipFile(path / "false.npz", "w") as archive:
        archive.writestr("input_ids.npy", "not an array")
    return path


@pytest.mark.parametrize(
    "inputs",
    [
        "attention_mask.npy input_ids.npy",
        "./Attention_Mask.npy a.npy",
        "b.npy input_ids.npy",
        "a.npy b.npy",
        "attention_mask=b.npy a.npy",
        "named.npz",
        "compressed.npz",
        "ordered.npz",
        "mixed.npz",
        "dict.pt",
        "ordered.pth",
        "views.pt",
        "attention_mask.pt a.npy",
    ],
)
def test_inputs_find_their_places(folder, inputs):
    options = " ".join(f"--input {file}" for file in inputs.split())
    assert "2 of 2 outputs checked" in run(folder, f"run m.so {options} --expect results.npz").stdout


def test_a_given_name_beats_the_files(folder):
    line = "run m.so --input input_ids=attention_mask.npy --input attention_mask=input_ids.npy"
    assert "rest: int64[3] = [-4, -5, -7]" in run(folder, line).stdout


def test_expected_and_written_outputs_find_their_places(folder, tmp_path):
    outputs = "rest.npy", "other.npy", "all.NPZ", "plain"
    options = " ".join(f"--output {tmp_path}/{file}" for file in outputs) + f" --output rest={tmp_path}/one.npz"
    assert "2 of 2" in run(folder, f"run m.so --input named.npz --expect rest.npy --expect kept.npy {options}").stdout
    singles = {"rest": np.load(tmp_path / "rest.npy"), "kept": np.load(tmp_path / "other.npy")}
    for written in (singles, dict(np.load(tmp_path / "all.NPZ")), load_file(tmp_path / "plain")):
        np.testing.assert_equal(written, RESULTS)
    np.testing.assert_equal(dict(np.load(tmp_path / "one.npz")), {"rest": RESULTS["rest"]})
    assert "2 of 2" in run(folder, f"run m.so --input named.npz --expect {tmp_path}/all.NPZ").stdout


def test_more_than_ten_arrays_keep_their_order(folder, tmp_path):
    arrays = np.arange(36).reshape(12, 3)
    np.savez(tmp_path / "in", *arrays)
    run(folder, f"run m.so --entry many --input {tmp_path}/in.npz --output {tmp_path}/out.npz")
    for written, wanted in zip(np.load(tmp_path / "out.npz").values(), (arrays, IDS[:0], np.True_), strict=True):
        np.testing.assert_array_equal(written, wanted, strict=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("unread.pt2 --output o.json", "cannot tell what format o.json is to have: end its name with .safetensors"),
        ("unread.pt2 --output kept=o.pt", "cannot tell what format o.pt"),
        ("unread.pt2 --dump o.txt", "cannot tell what format o.txt"),
        ("unread.pt2 --dump o.npy", "--dump writes many tensors"),
        ("m.so --entry narrow --input a.npy --output o.npz", "o.npz cannot hold bfloat16"),
        ("m.so --input input_ids=a.npy --input input_ids.npy", "given twice, the second time by input_ids.npy"),
        ("m.so --input results.npz", "no input called 'kept'"),
        ("m.so --input input_ids=named.npz", "holds 2 tensors"),
        ("m.so --input objects.npz", "objects.npz: array input_ids has the dtype '|O'"),
        ("m.so --input false.npz", "false.npz: array input_ids is not in the .npy format"),
        ("m.so --input short.npz", "short.npz: the file is truncated"),
        ("m.so --input nested.pt", "nested.pt: cannot read 'batch' of this torch.save file: it is not a tensor"),
        ("m.so --input legacy.pt", "torch.save before PyTorch 1.6"),
    ],
)
def test_refusals(folder, line, message):
    assert message in run(folder, f"run {line}", 1).stderr
    assert not list(folder.glob("o.*"))
