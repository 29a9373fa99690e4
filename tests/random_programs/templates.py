"""What random statements are made from.

In a template, {x} is a tensor, {y} and {z} are tensors that broadcast with it, and {u} is any tensor. {d} and {e}
are axes of x, {dims} some of them, and {order} all of them shuffled. {k} is 1, 2 or 3, {i} a small subscript, {c} a
small number, {keep} a boolean, {type} a dtype, and {n} a size of some tensor. A statement that eager refuses is
simply tried again.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    EXACT = auto()  # Gives eager's very bits on small multiples of a quarter.
    ROUNDED = auto()  # May differ from eager in the last bits.
    STEPPED = auto()  # Magnifies a last bit, so it takes exact operands only.


@dataclass(frozen=True)
class Family:
    weight: int
    kind: Kind
    templates: list[str]


def family(weight: int, kind: Kind, text: str) -> Family:
    return Family(weight, kind, [line.strip() for line in text.strip().splitlines()])


# Subscripts from the data of u, along axis d of x.
ROWS = "({u}.flatten()[:7].long() % {x}.size({d}))"
PLACES = "(({y}.long() + torch.zeros_like({x}, dtype=torch.int64)) % {x}.size({d}))"

FAMILIES = [
    family(18, Kind.EXACT, """
        {x} + {y}
        {x} - {y}
        {x} * {y}
        {x} * {c} + {y}
        {c} - {x}
        {x} + {n}
        torch.add({x}, {y}, alpha=2)
        torch.maximum({x}, {y})
        torch.minimum({x}, {y})
        {x}.clamp(-1, {k})
        {x}.relu()
        {x}.abs()
        -{x}
        {x}.to({type})
        {x}.clone()
        {x}.unsqueeze({d}) * {x}.unsqueeze({e})
        {x} + torch.arange({x}.size(-1))
    """),
    family(8, Kind.ROUNDED, """
        {x}.tanh()
        {x}.sigmoid()
        {x}.sin()
        {x}.clamp(max=2).exp()
        ({x}.float().abs() + 1).log()
        ({x}.float().abs() + 1).rsqrt()
        {x} / ({y}.float().abs() + 1)
        F.gelu({x})
        F.silu({x})
    """),
    family(8, Kind.STEPPED, """
        {x} > {y}
        {x} == {c}
        torch.where({x} > 0, {y}, {z})
        {x}.masked_fill({y} < 0, {k})
        {x}.long()
        {x}.int().to(torch.uint8)
        {x}.bool()
        {x}.floor()
        {x} // -{k}
        {x} % {k}
        {x}.long() // ({y}.long() % 5 + 1)
        {x} & {y}
        {x} ^ {y}
        ~{x}
        {x}.long() * ({n} % 3 - 1) + {n} // -2
    """),
    family(24, Kind.EXACT, """
        {x}.transpose({d}, {e})
        {x}.permute({order})
        {x}.select({d}, {i})
        {x}.unsqueeze({d})
        {x}[{slice}]
        {x}[{slice}, {slice}]
        {x}[..., {slice}]
        {x}.flatten()
        {x}.flatten({d})
        {x}.flatten(0, {d})
        {x}.unflatten({d}, (2, -1))
        {x}.reshape({x}.shape[::-1])
        {x}.reshape({u}.shape)
        {x}.contiguous()
        {x}.diagonal({i}, {d}, {e})
        {x}.chunk(2, {d})[{i}]
        {x}.unsqueeze(0).expand({k}, *{x}.shape)
        {x}.expand_as({y})
        {x}.unfold({d}, 2, {k})
    """),
    family(9, Kind.EXACT, """
        torch.cat([{x}, {y}], {d})
        torch.cat([{x}, {u}, {x}], {d})
        torch.stack([{x}, {y}], {d})
        F.pad({x}, ({k}, {i}), value=1)
        F.pad({x}, ({i}, 0, {k}, 1))
        F.pad({x}[None], (1, {k}), mode="replicate")
        {x}.flip({dims})
        {x}.roll({i}, {d})
        {x}.repeat_interleave(2, {d})
        {x}.tile({k})
        {x}.tril({i})
        torch.full_like({x}, {k})
    """),
    family(12, Kind.EXACT, """
        {x}.sum({dims}, keepdim={keep})
        {x}.sum()
        {x}.amax({dims}, keepdim={keep})
        {x}.amin({d}, keepdim={keep})
        {x} - {x}.amax({d}, keepdim=True)
        {x} + {y}.sum(-1, keepdim=True)
        {x}.cumsum({d})
        {x} @ {u}
        {x} @ {y}.mT
        {x}.mT @ {y}
        F.linear({x}, {w})
        F.max_pool1d({x}, 3, {k}, 1)
        F.conv1d({x}, {w}[..., None].expand(-1, -1, {k}), padding=1)
    """),
    family(6, Kind.ROUNDED, """
        {x}.mean({dims}, keepdim={keep})
        {x}.var({dims}, correction=0, keepdim={keep})
        {x}.softmax({d})
        {x}.log_softmax({d})
        {x}.logsumexp({d}, keepdim={keep})
        F.layer_norm({x}, {x}.shape[-1:], eps=0.5)
        F.avg_pool1d({x}, 3, {k}, 1)
        F.scaled_dot_product_attention(({x} + {y})[None].tanh(), {y}[None].tanh(), {y}[None], is_causal={keep})
    """),
    family(8, Kind.STEPPED, f"""
        {{x}}.argmax({{d}}, keepdim={{keep}})
        {{x}}.argmin()
        ({{x}} > 1).any({{d}}, keepdim={{keep}})
        {{x}}.sort(dim={{d}}, stable=True, descending={{keep}})[{{i}}]
        {{x}}.index_select({{d}}, {ROWS})
        {{x}}.gather({{d}}, {PLACES})
        {{x}}.scatter_add({{d}}, {PLACES}, {{x}})
        {{x}}.scatter({{d}}, {PLACES}, {{k}})
        {{x}}.index_fill({{d}}, {ROWS}, {{k}})
        {{x}}[{{y}} > 0]
        ({{x}} > 1).nonzero()
    """),
    family(12, Kind.EXACT, """
        {x}.add_({y})
        {x}.mul_({k})
        {x}.copy_({y})
        {x}.copy_({x}.flip({dims}))
        {x}.copy_({x}.roll(1, {d}))
        {x}.sub_({x}.sum({d}, keepdim=True))
        {x}.neg_()
        {x}.relu_()
        {x}.fill_({k})
        {x}[{slice}].add_({k})
        {x}[..., {slice}].zero_()
        {x}.select({d}, {i}).copy_({x}.amax({d}))
    """),
    family(3, Kind.STEPPED, f"""
        {{x}}.masked_fill_({{y}} > 0, {{k}})
        {{x}}.index_fill_({{d}}, {ROWS}, {{k}})
        {{x}}.scatter_add_({{d}}, {PLACES}, {{x}}.clone())
        {{x}}.index_add_({{d}}, {ROWS}, {{x}}.index_select({{d}}, {ROWS}))
    """),
]  # fmt: skip
