"""Which state the entry points of one library share."""

import pytest
import torch

import ingot
from exports import loaded

ONE = (torch.ones(2),)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("h", torch.zeros(2))

    def forward(self, x):
        return self.h.add_(x) * 1


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)


class Reader(torch.nn.Module):
    def __init__(self, seen):
        super().__init__()
        self.register_buffer("seen", seen)

    def forward(self, x):
        return self.seen * x


def totals(model):
    return [entry(*ONE)[0].item() for entry in model.entries.values()]


def files(folder, **modules):
    for name, module in modules.items():
        torch.export.save(torch.export.export(module, ONE), folder / f"{name}.pt2")
    return {name: folder / f"{name}.pt2" for name in modules}


@pytest.mark.parametrize("export", [ingot.export, torch.export.export])
def test_python_shares_what_is_one_tensor_and_nothing_else(export, tmp_path):
    counter = Counter()
    modules = {"direct": counter, "wrapped": Wrapper(counter), "other": Counter(), "reader": Reader(counter.h)}
    model = loaded({name: export(module, ONE) for name, module in modules.items()}, tmp_path)
    assert totals(model) == [1, 2, 1, 2]
    assert list(model.state) == ["h", "other.h"]


def test_part_of_another_entry_points_state_is_refused(tmp_path):
    counter = Counter()
    programs = {"count": ingot.export(counter, ONE), "read": ingot.export(Reader(counter.h[1:]), ONE)}
    with pytest.raises(ingot.Error, match="count writes 'h', which overlaps 'seen' of read"):
        loaded(programs, tmp_path)


@pytest.mark.parametrize("open_file", [str, torch.export.load])
def test_files_share_equal_names(open_file, tmp_path):
    paths = files(tmp_path, a=Counter(), b=Counter())
    assert totals(loaded({name: open_file(path) for name, path in paths.items()}, tmp_path)) == [1, 2]


def test_files_share_a_tensor_that_they_use_under_different_names(tmp_path):
    counter = Counter()
    counter.reader = Reader(counter.h)
    paths = files(tmp_path, count=counter)
    counter.forward = counter.reader.forward
    assert totals(loaded(paths | files(tmp_path, read=counter), tmp_path)) == [1, 1]


def test_a_near_miss_of_names_is_refused_with_both_remedies(tmp_path):
    paths = files(tmp_path, prefill=Wrapper(Counter()), decode=Counter())
    with pytest.raises(ingot.Error, match="(?s)--rename-state prefill:model=\n.*--rename-state prefill:model=model"):
        loaded(paths, tmp_path)


@pytest.mark.parametrize(
    ("wrap", "renaming", "expected", "names"),
    [
        (Wrapper, "a:model=", [1, 2], ["h"]),
        (Wrapper, "b:=model", [1, 2], ["model.h"]),
        (Wrapper, "a:model=model", [1, 1], ["model.h", "h"]),
        (lambda counter: counter, "b:h=own", [1, 1], ["h", "own"]),
    ],
)
def test_renaming_says_what_is_meant(wrap, renaming, expected, names, tmp_path):
    model = loaded(files(tmp_path, a=wrap(Counter()), b=Counter()), tmp_path, rename_state=[renaming])
    assert (totals(model), list(model.state)) == (expected, names)


@pytest.mark.parametrize(
    ("renaming", "message"),
    [("h=g", "must be ENTRY:OLD=NEW"), ("a:g=h", "a has nothing called 'g'"), ("a:h=", "without a name")],
)
def test_a_bad_renaming_is_refused(renaming, message, tmp_path):
    with pytest.raises(ingot.Error, match=message):
        loaded(files(tmp_path, a=Counter(), b=Counter()), tmp_path, rename_state=[renaming])
