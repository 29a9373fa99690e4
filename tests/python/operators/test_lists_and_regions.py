"""Operators on lists of tensors, rows of uneven length, sparse matrices and regions of images."""

import pytest
import torch
from torch.nn.utils import rnn
from torchvision import ops

import ingot
from test_complex import Rows, assert_near, compiled

aten = torch.ops.aten


def updated_twice(x, edges):
    a, b = x.clone(), x[0] + 1
    torch._foreach_add_([a, b, a], [x, x[1], x], alpha=2)
    torch._foreach_pow_([a, b], 2)
    torch._foreach_addcmul_([a, b], [x, x[0]], [x, x[1]], [0.5, -1.0])
    return a + b


def adjacency(x, edges):
    return torch.sparse_coo_tensor(edges, x.flatten()[: edges.shape[1]], (6, 5), check_invariants=False)


def offsets_of(edges):
    return [torch.cat([edges[0, :1] * 0, (edges[0, :3] % 3).cumsum(0)])]


LISTS = {
    "updated": updated_twice,
    "lists": lambda x, e: torch.cat(torch._foreach_maximum(torch._foreach_lerp([x, -x], [x * x, x], 0.25), [0.1, 0.2])),
    "norms": lambda x, e: torch.stack(
        [*torch._foreach_norm([x, x[0]], 1), *torch._foreach_max(torch._foreach_exp([x]))]
    ),
    "sparse": lambda x, e: torch.sparse.mm(adjacency(x, e), x[:5]),
    "transposed": lambda x, e: adjacency(x, e).coalesce().t() @ x,
    "on the right": lambda x, e: x.T @ adjacency(x, e),
    "dense": lambda x, e: adjacency(x, e).to_dense(),
    "padded": lambda x, e: aten._jagged_to_padded_dense_forward(x, offsets_of(e), [2], -1.0),
    "jagged": lambda x, e: aten._padded_dense_to_jagged_forward(x.view(3, 2, 4), offsets_of(e)),
}


def test_lists_and_sparse_matrices(tmp_path):
    make = lambda: (torch.randn(6, 4), torch.randint(5, (2, 20)))
    model = compiled(Rows(LISTS), tmp_path, make())
    for args in (make() for _ in range(5)):
        assert_near(model(*args), Rows(LISTS)(*args))
    with pytest.raises(ingot.Error, match="out of bounds"):
        model(args[0], args[1] + 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, e: torch.sparse.softmax(adjacency(x, e), 1).to_dense(), "softmax"),
        (lambda x, e: (adjacency(x, e) * 2).to_dense(), "can only be transposed"),
        (lambda x, e: (data := rnn.pack_padded_sequence(x, e[0, :4]).data).sum() / len(data), "wrong length"),
    ],
)
def test_what_would_differ_from_eager_is_refused(function, message, tmp_path):
    with pytest.raises(ingot.Error, match=message):
        compiled(Rows({"it": function}), tmp_path, (torch.randn(6, 4), torch.ones(2, 20, dtype=torch.int64)))


def test_regions(tmp_path):
    rows = {
        "largest": lambda x, boxes: ops.roi_pool(x, boxes, (2, 3), 0.5),
        "means by bin": lambda x, boxes: ops.ps_roi_pool(x, boxes, (2, 3), 0.5),
        "samples by bin": lambda x, boxes: ops.ps_roi_align(x, boxes, (2, 3), 0.5),
    }

    def make():
        corners = torch.randint(-4, 24, (40, 2)).float()
        boxes = [torch.randint(2, (40, 1)), corners, corners + 0.5 + 12 * torch.rand(40, 2)]
        return torch.randn(2, 12, 9, 11), torch.cat(boxes, 1)

    torch.manual_seed(0)
    model = compiled(Rows(rows), tmp_path, make())
    for args in (make() for _ in range(3)):
        assert_near(model(*args), Rows(rows)(*args), 1e-4)
