"""ingot.export: every size that the library accepts gives eager's answer, and the small ones are accepted."""

import copy
import itertools
import json
import subprocess
import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.export import Dim
from torch.nn.utils import rnn

import ingot
from exports import Fn, assert_like_eager, loaded

AUTO, DYNAMIC = Dim.AUTO, Dim.DYNAMIC
ROWS = {0: Dim("rows")}


def exported(module, example, dynamic):
    if not isinstance(module, torch.nn.Module):
        module, dynamic = Fn(module), dynamic and (tuple(dynamic),)
    return ingot.export(module, example, dynamic_shapes=dynamic)


def compiled(folder, *args):
    return loaded(exported(*args), folder)


def alternatives(model):
    return len(model.signature["entries"][0]["alternatives"])


def written_copy(x):
    x.t().contiguous().add_(1)
    return x * 2


def under_no_grad(x):
    with torch.no_grad():
        return x.cumsum(0) if len(x.shape) and x.size(0) > 1 else -x


OF_ROWS = {
    "centred": lambda x: x - x.mean(0) if x.size(0) > 1 else x,
    "mean of none": lambda x: x.sum(0) / max(x.size(0), 1),
    "truth of a size": lambda x: x.amax(0) if x.size(0) else x.new_full((3,), 7),
    "last two": lambda x: x[-2:].sum(0) / max(x[-2:].size(0), 1),
    "only measured": lambda x: x.sum(0) + x.flatten()[:7].size(0),
    "size as a result": lambda x: (x + 1, x[-2:].size(0), x[1:].size(0)),
    "squeeze": lambda x: x.sum(1, keepdim=True).squeeze(),
    "squeeze of a derived size": lambda x: x[::3].squeeze(0),
    "rank as a number": lambda x: x.squeeze().dim() + x,
    "short diagonal": lambda x: x.diagonal(1) / max(x.diagonal(1).size(0), 1),
    "constants of its own": lambda x: x * torch.tensor([1.0, 2, 3] if x.size(0) == 1 else [4.0, 5, 6]),
    "writes only one row": lambda x: x.add_(1).sum(0) if x.size(0) == 1 else x.sum(0),
    "view or copy": written_copy,
    "under no_grad": under_no_grad,
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * (2 if x.size(0) < 2 else 3),
    "sizes from data": lambda x: x[x[:, 0] > 0] * (x.size(0) != 1 or 5),
}


@pytest.mark.parametrize("name", OF_ROWS)
def test_every_number_of_rows_gives_eagers_answer(name, tmp_path, capsys):
    model = compiled(tmp_path, OF_ROWS[name], (torch.randn(8, 3),), [ROWS])
    assert not capsys.readouterr().err
    for rows in (0, 1, 2, 3, 4, 11):
        assert_like_eager(model, OF_ROWS[name], torch.randn(rows, 3))


def test_one_query_sees_every_key(tmp_path):
    def attend(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=q.size(2) > 1)

    model = compiled(
        tmp_path, attend, (torch.randn(2, 2, 5, 8), torch.randn(2, 2, 7, 8)), [{0: DYNAMIC, 2: DYNAMIC}] * 2
    )
    for batch, queries, keys in itertools.product((1, 3), (1, 4), (1, 6)):
        assert_like_eager(model, attend, torch.randn(batch, 2, queries, 8), torch.randn(batch, 2, keys, 8))


def test_several_axes_are_small_at_once(tmp_path):
    def weigh(x):
        a, b = x.shape
        return x.sum() + (10 if a == 1 and b == 1 else 20 if a + b == 1 else 30 if b > 1 else 40)

    model = compiled(tmp_path, weigh, (torch.randn(4, 5),), [{0: AUTO, 1: AUTO}])
    for shape in itertools.product((0, 1, 2, 6), repeat=2):
        assert_like_eager(model, weigh, torch.randn(shape))


def test_many_axes_need_no_further_traces(tmp_path):
    def pool(*features):
        return torch.stack([feature.relu().sum(0) / max(feature.size(0), 1) for feature in features])

    model = compiled(tmp_path, pool, tuple(torch.randn(3, 2) for _ in range(12)), [{0: DYNAMIC}] * 12)
    assert alternatives(model) == 0
    assert_like_eager(model, pool, *(torch.randn(i % 3, 2) for i in range(12)))


@pytest.mark.parametrize("dims", [(4 * ROWS[0], ROWS[0]), (AUTO, AUTO)], ids=["named", "auto"])
def test_jagged_features_take_a_batch_of_one(dims, tmp_path):
    def mix(lengths, dense):
        mixed = lengths.view(4, -1).t().float() + dense
        return mixed - mixed.mean(0) if dense.size(0) > 1 else mixed

    def batch(size):
        return torch.randint(5, (4 * size,)), torch.randn(size, 4)

    model = compiled(tmp_path, mix, batch(3), [{0: dim} for dim in dims])
    for size in (1, 2, 5):
        assert_like_eager(model, mix, *batch(size))


def test_a_size_of_one_is_broadcast_unless_the_axes_are_declared_equal(tmp_path):
    example = torch.randn(4, 2), torch.randn(4, 2)
    model = compiled(tmp_path, torch.sub, example, [{0: AUTO}, {0: AUTO}])
    for rows in ((1, 5), (5, 1), (1, 1), (0, 1), (3, 3)):
        assert_like_eager(model, torch.sub, *(torch.randn(n, 2) for n in rows))
    with pytest.raises(ingot.Error, match="must equal"):
        model(torch.randn(2, 2), torch.randn(3, 2))
    (folder := tmp_path / "named").mkdir()
    with pytest.raises(ingot.Error, match="must equal"):
        compiled(folder, torch.sub, example, [ROWS, ROWS])(torch.randn(5, 2), torch.randn(1, 2))


def test_small_images_take_one_program(tmp_path):
    layers = [torch.nn.Conv2d(3, 4, 7, 2, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(True), torch.nn.MaxPool2d(3, 2, 1)]
    layers += [torch.nn.Conv2d(4, 4, 3, 2, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()]
    net = torch.nn.Sequential(*layers).eval()
    model = compiled(tmp_path, net, (torch.randn(2, 3, 40, 48),), [{0: AUTO, 2: AUTO, 3: AUTO}])
    assert alternatives(model) == 0
    for batch, height, width in ((1, 8, 8), (1, 1, 1), (2, 8, 30), (0, 9, 9)):
        assert_like_eager(model, net, torch.randn(batch, 3, height, width))


def test_a_branch_that_changes_nothing_takes_no_program(tmp_path):
    def attend(q, mask):
        return (
            F.scaled_dot_product_attention(q, q, q, mask, is_causal=q.size(2) > 1 and mask is None)
            .transpose(1, 2)
            .contiguous()
        )

    n = Dim("n", min=1, max=9)
    model = compiled(tmp_path, attend, (torch.randn(1, 2, 5, 8), torch.randn(5, 5)), [{2: n}, {0: n, 1: n}])
    assert alternatives(model) == 0
    assert_like_eager(model, attend, torch.randn(1, 2, 1, 8), torch.randn(1, 1))
    for size, message in ((0, "at least 1"), (10, "at most 9")):
        with pytest.raises(ingot.Error, match=message):
            model(torch.randn(1, 2, size, 8), torch.randn(size, size))


def test_a_declared_least_size_of_two_is_enforced(tmp_path):
    model = compiled(tmp_path, OF_ROWS["centred"], (torch.randn(4, 3),), [{0: Dim("rows", min=2)}])
    with pytest.raises(ingot.Error, match="is 1 but must be at least 2"):
        model(torch.randn(1, 3))


def test_an_integer_argument_may_be_small(tmp_path):
    def scale(x, count):
        return x * 9 if count == 1 else x / count if count > 0 else x

    model = compiled(tmp_path, scale, (torch.randn(3), 4), [None, DYNAMIC])
    for count in (0, 1, 2, 7):
        assert_like_eager(model, scale, torch.randn(3), count)


class Tracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(64, 256)
        self.register_buffer("total", torch.zeros(256), persistent=False)
        self.register_buffer("singles", torch.zeros(()))

    def forward(self, x, *, gain):
        if x.size(0) == 1:
            self.singles += 1
        self.total += self.linear(x).sum(0) * gain
        return self.total + self.singles


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_programs_share_weights_and_state_through_a_file(weights, tmp_path):
    module, gain = Tracker(), torch.tensor(0.5)
    program = ingot.export(module, (torch.randn(4, 64),), {"gain": gain}, {"x": ROWS, "gain": None})
    program.save(tmp_path / "model.pt2")
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        assert sum(entry.file_size > 60_000 for entry in archive.infolist()) == 1
    command = ["ingot", "compile", "model.pt2", "-o", "model.so", "--cpu", "v3", "--weights", weights]
    subprocess.run(command, cwd=tmp_path, check=True)
    model = ingot.load(tmp_path / "model.so", weights=module.state_dict() if weights == "external" else None)
    assert alternatives(model) == 1 and model.signature["weights_bytes"] < 100_000
    with torch.no_grad():
        for rows in (3, 1, 0, 1, 5):
            x = torch.randn(rows, 64)
            torch.testing.assert_close(model(x, gain=gain), module(x, gain=gain))


def test_the_command_and_pytorch_read_the_file(tmp_path):
    function, x = OF_ROWS["squeeze"], torch.randn(4, 3)
    exported(function, (x,), [ROWS]).save(tmp_path / "model.pt2")
    torch.testing.assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), function(x))
    np.save(tmp_path / "x.npy", x[:1].numpy())

    def run(*words):
        return subprocess.run(["ingot", *words], cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    run("run", "model.pt2", "--input", "x.npy", "--output", "y.npy")
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), function(x[:1]))
    assert "or else, with the guards\n    args_0.0 == 1" in run("inspect", "model.pt2")
    assert json.loads(run("bench", "model.pt2", "--input", "x.npy", "--runs", "1", "--profile", "--json"))


@pytest.mark.parametrize(
    "other", [lambda x: (x, x), torch.Tensor.long, lambda x: torch.linalg.eigvals(x.T @ x).real[None]]
)
def test_sizes_whose_program_cannot_be_used_are_refused(other, tmp_path, capsys):
    model = compiled(tmp_path, lambda x: other(x) if x.size(0) == 1 else x + 1, (torch.randn(4, 3),), [ROWS])
    assert "calls like (args_0[1, 3]) are refused" in capsys.readouterr().err
    with pytest.raises(ingot.Error, match="args_0.0 is 1"):
        model(torch.randn(1, 3))


def test_example_inputs_that_are_one_tensor_are_told_apart(tmp_path):
    x = torch.randn(3)
    model = compiled(tmp_path, lambda a, b: a - 2 * b, (x, x), None)
    assert_like_eager(model, lambda a, b: a - 2 * b, torch.randn(3), torch.randn(3))


def test_a_model_may_return_what_topk_does(tmp_path):
    def ranked(x):
        return x.topk(2), {"best": x.max(0)}

    model = compiled(tmp_path, ranked, (torch.randn(4, 4),), ({0: Dim("rows", min=2)},))
    assert_like_eager(model, ranked, torch.randn(5, 4))


def test_nms_may_keep_no_box_or_one(tmp_path):
    def best(boxes, scores):
        kept = torchvision.ops.nms(boxes, scores, 0.5)
        return boxes[kept], scores[kept].sum() / max(kept.size(0), 1)

    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]])
    model = compiled(tmp_path, best, (boxes, torch.rand(3)), [ROWS, ROWS])
    for count in range(4):
        assert_like_eager(model, best, boxes[:count], torch.rand(count))


@pytest.mark.parametrize(
    ("function", "rows", "dim", "message"),
    [
        (torch.relu, 1, DYNAMIC, "give it an example of 2 or more"),
        (lambda x: x.view(12), 4, Dim("n"), r"args\[0\].shape\[0\] is declared dynamic, but tracing fixed it at 4"),
        (torch.relu, 4, Dim("n", max=3), "not a size that"),
    ],
)
def test_a_declaration_that_cannot_be_kept_is_an_error(function, rows, dim, message):
    with pytest.raises(ingot.Error, match=message):
        exported(function, (torch.randn(rows, 3),), [{0: dim}])


def test_exporting_leaves_the_module_and_pytorch_as_they_were():
    module = Tracker()
    before = copy.deepcopy(module.state_dict())
    ingot.export(module, (torch.randn(4, 64),), {"gain": torch.tensor(1.0)}, (ROWS, None))
    torch.testing.assert_close(module.state_dict(), before)
    assert not module._forward_pre_hooks
    (size,) = torch.export.export(torch.nn.ReLU(), (torch.ones(4),), dynamic_shapes=[{0: AUTO}]).range_constraints
    assert size.is_positive


@pytest.mark.parametrize(
    ("function", "is_independent"), [(lambda x: x * 2 if x.size(0) == 1 else x + 1, False), (torch.relu, True)]
)
def test_requests_may_be_joined_only_if_one_row_is_treated_like_several(function, is_independent, tmp_path):
    model = compiled(tmp_path, function, (torch.randn(4, 3),), [ROWS])
    assert model.signature["entries"][0]["independent_rows"] == is_independent


@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True),
        lambda: torch.nn.LSTM(8, 16, proj_size=4),
        lambda: torch.nn.GRU(8, 16, bias=False, batch_first=True),
        lambda: torch.nn.RNN(8, 16, 2, nonlinearity="relu"),
    ],
)
def test_a_recurrent_layer_takes_any_length(layer, tmp_path):
    module = layer().eval()
    model = compiled(tmp_path, module, (torch.randn(3, 5, 8),), ({0: DYNAMIC, 1: DYNAMIC},))
    for sizes in ((2, 40), (1, 1), (33, 4)):
        assert_like_eager(model, module, torch.randn(*sizes, 8))


class OverPacked(torch.nn.Module):
    def __init__(self, layer, is_sorted=False, keeps_length=False):
        super().__init__()
        self.layer, self.is_sorted, self.keeps_length = layer, is_sorted, keeps_length

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=self.is_sorted)
        outputs, state = self.layer(packed, self.layer(packed)[1])
        padded = rnn.pad_packed_sequence(outputs, True, -1.0, x.shape[1] if self.keeps_length else None)
        return padded, state, outputs.data.sum(0) / outputs.data.shape[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: OverPacked(torch.nn.LSTM(8, 16, 2, bidirectional=True)),
        lambda: OverPacked(torch.nn.LSTM(8, 16, proj_size=4), is_sorted=True),
        lambda: OverPacked(torch.nn.GRU(8, 16, bias=False, bidirectional=True), keeps_length=True),
        lambda: OverPacked(torch.nn.RNN(8, 16, 2, nonlinearity="relu")),
    ],
)
def test_a_recurrent_layer_takes_packed_sequences(make, tmp_path):
    module, example = make().eval(), (torch.randn(3, 5, 8), torch.tensor([5, 3, 2]))
    model = compiled(tmp_path, module, example, ({0: DYNAMIC, 1: DYNAMIC}, {0: DYNAMIC}))
    for steps, lengths in ((40, [1, 33, 7, 40]), (1, [1]), (9, [4, 6]), (3, [3, 3])):
        x, counts = torch.randn(len(lengths), steps, 8), torch.tensor(lengths)
        counts = counts.sort(descending=True).values if module.is_sorted else counts
        x[torch.arange(steps) >= counts[:, None]] = torch.inf
        assert_like_eager(model, module, x, counts)
    for wrong in ([3, 0], [4, 1]):
        with pytest.raises(ingot.Error, match="the lengths must be sorted"):
            model(x, torch.tensor(wrong))


def test_a_gradient_never_leaves_out_a_recurrent_layer():
    class Saliency(torch.nn.GRU):
        def forward(self, x):
            with torch.enable_grad():
                moved = x.detach().requires_grad_()
                return torch.autograd.grad(super().forward(moved)[0].sum() + moved.sum(), moved)[0]

    with pytest.raises(ingot.Error, match="fixed length"):
        exported(Saliency(8, 16), (torch.randn(5, 3, 8),), ({0: DYNAMIC},))
