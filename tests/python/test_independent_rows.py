"""The compiler's proof that requests may be joined along the first axis."""

import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from exports import saved

torch.manual_seed(0)
W, TABLE = torch.randn(8, 8), torch.randn(30, 8)
X, IDS = torch.randn(3, 5, 8), torch.randint(5, (3, 5))
ATTENTION = nn.MultiheadAttention(8, 2, batch_first=True).eval().requires_grad_(False)


def rows_of(x):
    return torch.arange(x.size(0))


def by_heads(x):
    heads = x.reshape(x.size(0), -1, 2, 4).transpose(1, 2).reshape(x.size(0) * 2, -1, 4)
    return torch.bmm(torch.bmm(heads, heads.mT).softmax(-1), heads).reshape(x.size(0), -1)


def masked_attention(x, ids):
    visible = (ids > 0)[rows_of(x)[:, None, None, None], torch.arange(x.size(1))[None, None, None]]
    return F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], visible)


def looped(x, step):
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, step(y)), (torch.tensor(0), x))[1]


# Each takes x of [rows, length, 8] and ids of [rows, length].
INDEPENDENT = {
    "layers": lambda x, ids: F.layer_norm(F.linear(x + F.embedding(ids, TABLE), W), [8]).mean(1),
    "folded_into_a_product": lambda x, ids: (x.reshape(-1, 8) @ W).reshape(x.size(0), -1),
    "folded_behind_the_length": lambda x, ids: (
        (x.transpose(0, 1).reshape(-1, 8) @ W).view(-1, x.size(0), 8).transpose(0, 1)
    ),
    "as_columns": lambda x, ids: (W @ x[:, 0].T).T,
    "folded_with_heads": lambda x, ids: by_heads(x),
    "multi_head_attention": lambda x, ids: ATTENTION(x, x, x, key_padding_mask=ids == 0),
    "mask_by_own_row": masked_attention,
    "convolution": lambda x, ids: F.max_pool1d(F.conv1d(x.mT, W[:, :, None]).mT, 2),
    "gathers": lambda x, ids: (x[rows_of(x), ids.argmax(1)], ids.gather(1, ids)),
    "scatter": lambda x, ids: torch.zeros(x.size(0), 9).scatter_add(1, ids, x[..., 0]),
    "scan_and_sort": lambda x, ids: (x.cumsum(1), x.topk(2).indices),
    "fourier": lambda x, ids: torch.fft.irfft2(torch.fft.rfft2(x) ** 2),
    "factorisations": lambda x, ids: (torch.linalg.inv(x.mT @ x), torch.linalg.eigh(x.mT @ x)[1]),
    "joined_and_padded": lambda x, ids: F.pad(torch.cat([W[:1].expand(x.size(0), 1, 8), x], 1), (1, 1, 1, 0)),
    "branch_on_the_length": lambda x, ids: torch.cond(x.size(1) > 4, torch.sin, torch.cos, (x,)),
    "loop": lambda x, ids: looped(x, lambda y: y * y.sum(1, keepdim=True)),
}

DEPENDENT = {
    "number_of_rows": lambda x, ids: x / x.size(0),
    "number_of_rows_as_an_integer": lambda x, ids: ids + x.size(0),
    "number_of_elements": lambda x, ids: x * x.numel(),
    "number_of_the_row": lambda x, ids: ids + rows_of(x)[:, None],
    "only_the_number_of_the_row": lambda x, ids: rows_of(x),
    "table_by_the_row": lambda x, ids: x[:, 0] + TABLE[rows_of(x) % 30],
    "first_row": lambda x, ids: x - x[0],
    "mean": lambda x, ids: x - x.mean(0),
    "largest": lambda x, ids: x / x.max(),
    "reversed": lambda x, ids: x.flip(0),
    "rolled": lambda x, ids: x.roll(1, 0),
    "shifted": lambda x, ids: F.pad(x, (0, 0, 0, 0, 1, -1)),
    "shifted_when_flat": lambda x, ids: x.flatten().roll(1).view(x.shape),
    "transposed_then_reshaped": lambda x, ids: x.transpose(0, 1).reshape(x.shape),
    "folded_and_unfolded_differently": lambda x, ids: (x.transpose(0, 1).reshape(-1, 8) @ W).view(x.shape),
    "heads_of_other_rows": lambda x, ids: torch.bmm(x.reshape(-1, 1, 8), x.transpose(0, 1).reshape(-1, 8, 1)).view(
        ids.shape
    ),
    "similarities": lambda x, ids: (x[:, 0] @ x[:, 0].T).softmax(-1) @ x[:, 0],
    "product_over_rows": lambda x, ids: x[:, 0] @ (x[:, 0].T @ x[:, 0]),
    "rows_as_tokens": lambda x, ids: F.scaled_dot_product_attention(*[x[None, None, :, 0]] * 3)[0, 0],
    "rows_as_space": lambda x, ids: F.conv1d(x[None, :, 0].mT, W[:, :, None].expand(8, 8, 3), padding=1)[0].T,
    "row_from_data": lambda x, ids: x[ids[:, 0]],
    "flat_place_from_data": lambda x, ids: x.flatten()[ids + rows_of(x)[:, None] * x.size(1) * 8],
    "scatter_to_other_rows": lambda x, ids: x.index_add(0, ids[:, 0], x),
    "scatter_of_a_count": lambda x, ids: x + torch.zeros(8).index_add(0, rows_of(x) * 0, torch.ones(x.size(0))),
    "count_of_ones": lambda x, ids: x * torch.ones(x.size(0)).sum(),
    "running_count_of_ones": lambda x, ids: torch.ones(x.size(0)).cumsum(0),
    "first_row_of_a_scatter": lambda x, ids: x[:, 0] + torch.zeros(x.size(0), 8).scatter(1, ids, 1.0)[0],
    "loop_from_zeros": lambda x, ids: torch.while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, y.flip(0) + x), (torch.tensor(0), torch.zeros_like(x))
    )[1],
    "write_to_one_row": lambda x, ids: x.select_scatter(torch.zeros(x.size(1), 8), 0, 0),
    "scan": lambda x, ids: x.cumsum(0),
    "fourier": lambda x, ids: torch.fft.fft(x, dim=0).real,
    "rows_as_equations": lambda x, ids: torch.linalg.solve_triangular(x[:, 0] @ x[:, 0].T, x[:, 1], upper=True),
    "sort": lambda x, ids: x.sort(0).values,
    "branch_on_the_rows": lambda x, ids: torch.cond(x.size(0) > 4, torch.sin, torch.cos, (x,)),
    "branch_on_data": lambda x, ids: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "loop": lambda x, ids: looped(x, lambda y: y.flip(0)),
    "selection": lambda x, ids: x[ids[:, 0] > 1],
    "rows_second": lambda x, ids: x.transpose(0, 1),
    "several_rows_each": lambda x, ids: x.flatten(0, 1),
    "written_input": lambda x, ids: x.add_(1) * 2,
}


def entry_of(archive):
    shown = subprocess.run(["ingot", "inspect", archive, "--json"], capture_output=True, text=True, check=True)
    return json.loads(shown.stdout)["entries"][0]


def entry_of_function(folder, function):
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    return entry_of(saved(folder, function, (X, IDS), (sizes, sizes)))


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(tmp_path, name):
    function = INDEPENDENT[name]
    entry = entry_of_function(tmp_path, function)
    assert (entry["independent_rows"], entry["row_dependence"]) == (True, None)
    alone = torch.utils._pytree.tree_map(lambda y: y[1:], function(X, IDS))
    torch.testing.assert_close(function(X[1:], IDS[1:]), alone, equal_nan=True)


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_rows_are_not(tmp_path, name):
    entry = entry_of_function(tmp_path, DEPENDENT[name])
    assert not entry["independent_rows"] and entry["row_dependence"]


def test_state_and_shared_inputs_are_not(tmp_path):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            return x + self.calls.add_(1)

    assert entry_of(saved(tmp_path, Counter(), (X,), ({0: Dim.DYNAMIC},)))["row_dependence"] == "it has state"
    entry = entry_of(saved(tmp_path, torch.matmul, (X, W), ({0: Dim.DYNAMIC}, None)))
    assert "has no free first size" in entry["row_dependence"]


def test_inspect_names_the_line(tmp_path):
    archive = saved(tmp_path, lambda x: x.softmax(0), (X,), ({0: Dim.DYNAMIC},))
    shown = subprocess.run(["ingot", "inspect", archive], capture_output=True, text=True, check=True).stdout
    assert "independent rows: not proved; softmax may depend on other rows, at " in shown


@pytest.mark.parametrize(("attention", "core"), [("eager", True), ("sdpa", False)])
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_transformers_are_proved(tmp_path, family, attention, core):
    from transformers import AutoConfig, AutoModel

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 30}
            config = AutoConfig.for_model(family, use_cache=False, **sizes)
            self.model = AutoModel.from_config(config, attn_implementation=attention).eval()

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    archive = saved(tmp_path, Encoder(), (IDS, torch.ones_like(IDS)), (sizes, sizes), core=core)
    assert entry_of(archive)["row_dependence"] is None


def test_an_image_classifier_is_proved(tmp_path):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, groups=4), nn.GroupNorm(2, 4)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3), nn.Softmax(1)).eval()
    archive = saved(tmp_path, model, (torch.randn(2, 3, 80, 80),), ({0: Dim.DYNAMIC},))
    assert entry_of(archive)["row_dependence"] is None
