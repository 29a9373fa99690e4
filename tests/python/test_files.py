"""Files as users have them: text in them stays text, nothing is lost, and ordinary variations work."""

import json
import math
import os
import re
import resource
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import ingot
from exports import saved

MLP = Path(__file__).parents[1] / "data/pt2/torch-2.13/mlp.pt2"
HOSTILE = ['a"\\*/ %n{}é😀', "a\n#error", "a\t#error", "\x1b[2J\u202e"]


def run(*args, status=0, **options):
    done = subprocess.run(["ingot", *args], capture_output=True, timeout=60, **options)
    assert done.returncode == status, done.stderr
    return done


def assert_harmless(done):
    text = (done.stdout + done.stderr).decode()
    assert all(character.isprintable() or character == "\n" for character in text), text
    return text


class Named(torch.nn.Module):
    """State and weights whose names differ only in characters that cannot be shown."""

    def __init__(self):
        super().__init__()
        for number in range(len(HOSTILE)):
            self.register_buffer(f"state{number}", torch.full((2,), 10.0 * number))
            self.register_buffer(f"weight{number}", torch.full((2,), 1.0 + number))

    def forward(self, x):
        return sum(getattr(self, f"state{n}").add_(x * getattr(self, f"weight{n}")) * n for n in range(len(HOSTILE)))


def renamed(name):
    return name[0] + HOSTILE[int(name[-1])]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    with zipfile.ZipFile(saved(folder, Named(), (torch.ones(2),))) as old, zipfile.ZipFile(folder / "m", "w") as new:
        for entry in old.namelist():
            content = old.read(entry)
            for name in Named().state_dict() if entry.endswith(".json") else []:
                content = content.replace(f'"{name}"'.encode(), json.dumps(renamed(name)).encode())
            new.writestr(entry, content)
    return folder / "m"


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_names_of_state_and_weights_are_kept_exactly(named, weights, tmp_path):
    module, x, path = Named(), torch.tensor([1.0, 2.0]), tmp_path / "weights"
    state_dict = {renamed(name): value for name, value in module.state_dict().items()}
    save_file(state_dict, path)
    # Python's own JSON spells what is not ASCII as escapes.
    length = int.from_bytes(path.read_bytes()[:8], "little")
    header, data = json.dumps(json.loads(path.read_bytes()[8 : 8 + length])), path.read_bytes()[8 + length :]
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)

    ingot.compile(named, tmp_path / "m.so", cpu="v3", weights=weights)
    model = ingot.load(tmp_path / "m.so", weights=path if weights == "external" else None)
    for _ in range(2):
        torch.testing.assert_close(model(x), module(x))
    torch.testing.assert_close(model.state[renamed("state2")], module.state2)
    assert "é😀" in assert_harmless(run("inspect", tmp_path / "m.so"))
    assert json.loads(assert_harmless(run("inspect", "--json", tmp_path / "m.so"))) == model.signature
    if weights == "external":
        with pytest.raises(ingot.Error, match=r"weight w\?\[2J. has shape"):
            ingot.load(tmp_path / "m.so", weights=state_dict | {renamed("weight3"): torch.ones(3)})


def test_text_in_the_file_changes_only_string_literals(named, tmp_path):
    def code_of(archive, folder):
        run("compile", archive, "--cpu=v3", "-o", tmp_path / "m.so", "--emit-source", folder)
        return {path.name: re.sub(r'"(\\.|[^"\\\n])*"', '""', path.read_text()) for path in folder.glob("*.cpp")}

    assert code_of(named, tmp_path / "hostile") == code_of(named.with_name("model.pt2"), tmp_path / "plain") != {}


def test_text_in_paths_and_tensor_files_stays_text(tmp_path):
    path = os.fsencode(tmp_path / "".join(HOSTILE).replace("/", "")) + b"\xff.pt2"
    assert_harmless(run("inspect", path, status=1))
    shutil.copy(MLP, path)
    assert_harmless(run("compile", "-v", path, MLP, "--cpu=v3", "-o", tmp_path / "m.so"))
    entry, _ = ingot.load(tmp_path / "m.so").entries
    assert_harmless(run("bench", tmp_path / "m.so", "--entry", entry, "--runs=1", "--profile"))
    save_file({HOSTILE[3]: torch.ones(1), "x": torch.ones(1)}, tmp_path / "x")
    assert "?[2J?" in assert_harmless(run("run", tmp_path / "m.so", "--entry=mlp", "--input", tmp_path / "x", status=1))


def test_deep_json_is_refused(library, tmp_path):
    deep = b'{"x":' + b"[" * 10**5 + b"]" * 10**5 + b',"y":1,"z":2}'
    (tmp_path / "x").write_bytes(len(deep).to_bytes(8, "little") + deep)
    assert b"damaged" in run("run", library, "--input", tmp_path / "x", status=1).stderr
    shutil.copy("/bin/true", tmp_path / "plain")
    (tmp_path / "x").write_bytes(deep)
    subprocess.run(["objcopy", f"--add-section=.ingot.signature={tmp_path / 'x'}", tmp_path / "plain"], check=True)
    assert b"nests too deeply" in run("inspect", tmp_path / "plain", status=1).stderr


def test_constants_that_json_lacks(tmp_path):
    function = lambda x, cap, filler: (x.clamp(max=cap).nan_to_num(1.0), -math.inf)
    ingot.compile(saved(tmp_path, function, (torch.ones(2), math.inf, math.nan)), tmp_path / "m.so", cpu="v3")
    model, x = ingot.load(tmp_path / "m.so"), torch.randn(2)
    torch.testing.assert_close(model(x, math.inf, math.nan), (x, -math.inf))
    with pytest.raises(ingot.Error, match="exported as the constant inf"):
        model(x, 1.0, math.nan)
    assert b'"float": "Infinity"' in run("inspect", "--json", tmp_path / "m.so").stdout


@pytest.fixture
def old(tmp_path):
    """An output that must be all that its folder holds afterwards, unchanged."""
    path = tmp_path / "out/old"
    path.parent.mkdir()
    path.write_text("old")
    yield path
    assert [(each.name, each.read_bytes()) for each in path.parent.iterdir()] == [("old", b"old")]


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """Its weights and its output are larger than the linker's temporary files."""
    module = torch.nn.Module()
    module.register_buffer("table", torch.arange(4e6))
    module.forward = lambda x: module.table * x
    return saved(tmp_path_factory.mktemp("heavy"), module, (torch.ones(1),))


@pytest.mark.parametrize(("command", "room"), [("compile", 1000), ("compile", 10**7), ("run", 10**7)])
def test_a_full_disk_leaves_the_old_output(heavy, old, command, room):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    assert b"cannot write" in run(command, heavy, "--output", old, status=1, preexec_fn=limit).stderr


def test_a_kill_while_writing_leaves_the_old_output(heavy, old, tmp_path):
    compiler = subprocess.Popen(["ingot", "compile", heavy, "-o", old], env=os.environ | {"TMPDIR": str(tmp_path)})
    is_writing = False
    while not is_writing:
        compiler.send_signal(signal.SIGCONT)
        time.sleep(0.0005)
        compiler.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(compiler.pid, os.WUNTRACED)[1]), "it finished unseen"
        is_writing = any(old.parent in file.readlink().parents for file in Path(f"/proc/{compiler.pid}/fd").iterdir())
    compiler.kill()
    assert compiler.wait() == -signal.SIGKILL


def test_an_archive_may_come_through_a_pipe():
    assert run("run", "/dev/stdin", input=MLP.read_bytes()).stdout == run("run", MLP).stdout


def test_results_that_cannot_be_printed_are_an_error():
    for arguments in (["ops"], ["inspect", MLP]):
        with open("/dev/full", "w") as full:
            done = subprocess.run(["ingot", *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 1 and "cannot write the results: No space left" in done.stderr


@pytest.mark.parametrize("locale", ["C", "de_DE.UTF-8", "no such locale"])
def test_any_locale_path_and_letter_case(locale, tmp_path):
    inputs, outputs = tmp_path / "mes données=é", tmp_path / "出 力"
    for folder in (inputs, outputs):
        folder.mkdir()
    call = json.loads(MLP.with_suffix(".json").read_text())["calls"][0]
    x, y = (np.array(call[side][0]["data"], "f").reshape(call[side][0]["shape"]) for side in ("inputs", "outputs"))
    np.save(inputs / "x é.npy", np.asfortranarray(x))
    with zipfile.ZipFile(MLP) as first, zipfile.ZipFile(inputs / "copy (1).PT2", "w", zipfile.ZIP_DEFLATED) as again:
        for name in first.namelist():  # As macOS zips, with each file's attributes beside it or in a folder.
            twin = "{}/._{}".format(*name.rsplit("/", 1))
            for entry, content in ((name, first.read(name)), (twin, b"\0\5"), (f"__MACOSX/{twin}", b"\0\5")):
                with again.open(entry, "w", force_zip64=True) as file:
                    file.write(content)
    inputs.chmod(0o555)
    options = {"cwd": inputs, "env": os.environ | {"LC_ALL": locale}}
    run("COMPILE", "copy (1).PT2", "--Output", outputs / "m é.so", "--CPU=V3", "--Weights=Embedded", **options)
    arguments = "--INPUT", inputs / "x é.npy", "--output", outputs / "Y.NPY", "--atol=0.5", "--memory-limit=1mib"
    assert b"[3, 4] = [" in run("Run", outputs / "m é.so", *arguments, **options).stdout
    np.testing.assert_allclose(np.load(outputs / "Y.NPY"), y, atol=1e-5)
    assert len(list(inputs.iterdir())) == 2
