"""What deployed models contain, and where graph optimisers go wrong: one small program for each kind of fault."""

import collections
import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from case import Case, Fn, case

AUTO = Dim.DYNAMIC
INF, NAN = math.inf, math.nan


class With(nn.Module):
    """A function of a module and the arguments, with named layers and buffers. Give `dynamic_shapes` by `each`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, (nn.Module, nn.Parameter)):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *args):
        return self.function(self, *args)


def each(*shapes):
    return (shapes,)


def trained(norm):
    """A batch norm with uneven statistics, and scales that are negative and zero."""
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.2, 3)
    if norm.affine:
        norm.weight.data.normal_()[0] = 0
        norm.bias.data.normal_()
    return norm


# Attention


@case
def written_attention_keeps_its_scale() -> Case:
    """A hand-written attention keeps a scale that is unusual, negative, per head, or applied after the bias."""

    def attend(q, k, v, bias, heat):
        s = q @ k.mT
        spellings = s / 0.37 + bias, (q @ k.mT) * -0.2 + bias, (q @ k.mT + bias) * 0.3, (q @ k.mT) / heat - bias
        return [scores.softmax(-1) @ v for scores in spellings]

    def call(n):
        return *(torch.randn(2, 3, n, 8) for _ in range(3)), torch.randn(n, n), torch.rand(3, 1, 1) + 0.5

    shapes = ({2: AUTO}, {2: AUTO}, {2: AUTO}, {0: AUTO, 1: AUTO}, None)
    return Case(Fn(attend), [call(n) for n in (6, 1, 19, 70)], shapes)


@case
def attention_lookalike_normalises_another_axis() -> Case:
    """A softmax over queries, heads or the batch between two products is not attention over keys."""

    def attend(q, k, v):
        return [(q @ k.mT * 0.25).softmax(axis) @ v for axis in (0, 1, 2)]

    calls = [tuple(torch.randn(4, 4, n, 8) for _ in range(3)) for n in (5, 4, 8, 33)]
    return Case(Fn(attend), calls, ({2: AUTO},) * 3)


@case
def attention_lookalike_permutes_other_axes() -> Case:
    """With all sizes equal, keys that are permuted or not transposed, and transposed weights, keep their meaning."""

    def attend(q, k, v):
        return (
            (q @ k.permute(1, 0, 3, 2) / 3).softmax(-1) @ v,
            (q @ k / 3).softmax(-1) @ v.mT,
            (q @ k.permute(0, 3, 1, 2) / 3).softmax(-1).mT @ v,
            v @ (q @ k.mT / 3).softmax(-1),
        )

    return Case(Fn(attend), [tuple(torch.randn(8, 8, 8, 8) for _ in range(3))])


@case
def queries_that_see_no_key() -> Case:
    """A query with every key hidden gives zeros, NaN or the mean, by how the mask is spelled; groups share keys."""

    def attend(q, k, v, seen):
        least = torch.finfo(q.dtype).min
        wide_k, wide_v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        return (
            F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True),
            F.scaled_dot_product_attention(q, k, v, ~seen * least, enable_gqa=True),
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            (q @ wide_k.mT).masked_fill(~seen, -INF).softmax(-1) @ wide_v,
            (q @ wide_k.mT).masked_fill(~seen, -1e9).softmax(-1) @ wide_v,
            (q @ wide_k.mT + ~seen * least).softmax(-1) @ wide_v,
        )

    def call(queries, keys):
        seen = torch.rand(2, 1, queries, keys) < 0.6
        seen[0, 0, -1] = False
        return torch.randn(2, 4, queries, 8), torch.randn(2, 2, keys, 8), torch.randn(2, 2, keys, 8), seen

    shapes = ({2: AUTO}, {2: AUTO}, {2: AUTO}, {2: AUTO, 3: AUTO})
    return Case(Fn(attend), [call(5, 7), call(1, 40), call(37, 3), call(70, 131)], shapes)


@case
def stock_encoder_with_padding() -> Case:
    """nn.TransformerEncoder and nn.MultiheadAttention take padding masks, and return weights for each head."""

    def encode(self, x, padding):
        y = self.encoder(x, src_key_padding_mask=padding)
        return self.pool(y[:, :2], y, y, key_padding_mask=padding, average_attn_weights=False)

    def call(batch, n):
        return torch.randn(batch, n, 16), torch.arange(n) > torch.randint(n, (batch, 1))

    layer = nn.TransformerEncoderLayer(16, 4, 24, activation="gelu", batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    pool = nn.MultiheadAttention(16, 2, add_bias_kv=True, add_zero_attn=True, batch_first=True)
    calls = [call(3, 7), call(1, 3), call(2, 41)]
    return Case(With(encode, encoder=encoder, pool=pool), calls, each({0: AUTO, 1: AUTO}, {0: AUTO, 1: AUTO}))


# Complex numbers and spectra inside a real model


@case
def rotary_embedding_by_complex_product() -> Case:
    """Pairs of channels are turned by a complex buffer; the model's inputs and outputs are real."""

    def turn(self, x):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.phases[: x.size(1), None]).flatten(-2)

    angles = torch.arange(64.0)[:, None] * 0.3 ** torch.arange(4.0)
    module = With(turn, phases=torch.polar(torch.ones(64, 4), angles))
    return Case(module, [(torch.randn(2, n, 3, 8),) for n in (5, 1, 33)], each({1: Dim("n", max=63)}))


@case
def spectrogram_in_front_of_a_model() -> Case:
    """A waveform of any length goes through stft, a power and a filter bank."""

    def features(self, wave):
        power = torch.stft(wave, 40, 10, window=self.window, return_complex=True).abs().square()
        return (self.bank @ power + 1e-3).log()

    module = With(features, window=torch.hann_window(40), bank=torch.rand(6, 21))
    return Case(module, [(torch.randn(2, n),) for n in (200, 57, 1003)], each({1: AUTO}))


# Layers that real models use


@case
def reparametrised_weights() -> Case:
    """Weight norm along either axis of a transposed convolution, and spectral norm, give the effective weights."""
    from torch.nn.utils.parametrizations import spectral_norm, weight_norm

    module = nn.Sequential(
        weight_norm(nn.ConvTranspose1d(4, 6, 8, stride=4, padding=2)),
        nn.LeakyReLU(0.1),
        weight_norm(nn.Conv1d(6, 6, 3, dilation=3, padding=3, groups=2), dim=2),
        weight_norm(nn.ConvTranspose1d(6, 4, 4, stride=2), dim=None),
        spectral_norm(nn.Conv1d(4, 2, 5, padding="same")),
    )
    for name, parameter in module.named_parameters():
        if name.endswith("original0"):
            parameter.data.mul_(torch.rand_like(parameter) + 0.5)
    return Case(module, [(torch.randn(2, 4, n),) for n in (9, 2, 37)], ({2: AUTO},))


@case
def recurrent_layers_over_any_length() -> Case:
    """A two-way LSTM and a GRU run for the call's length, when exported with PyTorch's loop-based tracing."""
    from torch.export import _patches

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(5, 4, bidirectional=True, batch_first=True), nn.GRU(8, 3, batch_first=True)

        def forward(self, x):
            if not torch.compiler.is_exporting():
                return self.gru(self.lstm(x)[0])
            with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
                return self.gru(self.lstm(x)[0])

    return Case(Tagger(), [(torch.randn(2, n, 5),) for n in (6, 2, 23)], ({1: AUTO},))


@case
def packed_sequences_skip_their_padding() -> Case:
    """A layer sees only the real steps of a packed batch, in packed order."""
    from torch.nn.utils import rnn

    def centre(x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True)
        return packed.data - packed.data.mean(dim=0)

    calls = [(torch.randn(3, 6, 4), torch.tensor(lengths)) for lengths in ((6, 4, 1), (6, 6, 6), (6, 1, 1))]
    return Case(Fn(centre), calls)


@case
def forces_are_the_gradient_of_an_energy() -> Case:
    """forward differentiates an energy with respect to its input, and returns the gradient."""

    def forces(self, positions):
        with torch.enable_grad():
            moved = positions.detach().requires_grad_()
            energy = (F.gelu(F.silu(moved * self.stiffness) + 0.5) * self.stiffness).sum()
            return energy.detach(), -torch.autograd.grad(energy, moved)[0].detach()

    return Case(With(forces, stiffness=torch.randn(3)), [(torch.randn(n, 3),) for n in (5, 2, 19)], each({0: AUTO}))


@case
def detections_are_filtered_by_class() -> Case:
    """Boxes are clipped, thresholded, cut to a size that depends on data, suppressed and pooled."""
    from torchvision import ops

    def detect(features, boxes, scores, labels):
        boxes = ops.clip_boxes_to_image(boxes, (40, 40))
        good = torch.where(scores > 0.2)[0]
        best = good[scores[good].topk(torch.sym_min(good.size(0), 12)).indices]
        kept = best[ops.nms(boxes[best] + 50 * labels[best, None], scores[best], 0.3)]
        return kept, ops.roi_align(features, [boxes[kept]], 3, spatial_scale=0.25, aligned=True)

    def call(n):
        corner = 30 * torch.rand(n, 2)
        boxes = torch.cat([corner, corner + 4 + 20 * torch.rand(n, 2)], 1)
        return torch.randn(1, 4, 10, 10), boxes, (torch.randperm(n) + 0.5) / n, torch.arange(n) % 3

    return Case(Fn(detect), [call(n) for n in (20, 6, 90)], (None, {0: AUTO}, {0: AUTO}, {0: AUTO}))


@case
def regions_are_max_pooled() -> Case:
    """torchvision's roi_pool takes the maximum of each bin, for any number of regions."""
    from torchvision import ops

    def call(n):
        corner = 12 * torch.rand(n, 2)
        return torch.randn(2, 3, 9, 11), torch.cat([torch.arange(n)[:, None] % 2, corner, corner + 7], 1)

    module = Fn(lambda features, regions: ops.roi_pool(features, regions, (2, 3), 0.5))
    return Case(module, [call(n) for n in (4, 2, 9)], (None, {0: AUTO}))


@case
def pixels_are_lifted_by_an_inverse_camera() -> Case:
    """A batch of 3 x 3 camera matrices is inverted inside the model."""

    def call(n):
        return torch.randn(n, 3, 3).triu() + 5 * torch.eye(3), torch.randn(n, 3, 10)

    module = Fn(lambda camera, pixels: torch.linalg.inv(camera) @ pixels)
    return Case(module, [call(n) for n in (2, 1, 6)], ({0: AUTO}, {0: AUTO}))


@case
def sampling_inside_the_model() -> Case:
    """A model draws its next token itself. Only one token is possible here, so any generator gives eager's answer."""

    def draw(logits):
        allowed = logits.masked_fill(logits < logits.amax(dim=1, keepdim=True), -INF)
        return torch.multinomial(allowed.softmax(dim=1), 1)

    return Case(Fn(draw), [(torch.randn(n, 11),) for n in (3, 1, 8)], ({0: AUTO},))


@case
def bytes_are_resized_as_bytes() -> Case:
    """A uint8 image is resized with antialiasing to exactly eager's bytes, as torchvision's transforms do."""

    def prepare(image):
        return [F.interpolate(image, (12, 12), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]

    calls = [(torch.randint(256, (1, 3, h, w), dtype=torch.uint8),) for h, w in ((30, 41), (9, 17), (64, 25))]
    return Case(Fn(prepare), calls, ({2: AUTO, 3: AUTO},))


@case
def messages_are_reduced_at_their_nodes() -> Case:
    """A graph layer takes the maximum and mean of incoming messages, with isolated nodes and with no edges."""

    def gather(x, edges):
        sent, to = x[edges[0]] - x[edges[1]], edges[1][:, None].expand(-1, x.size(1))
        return [torch.zeros_like(x).scatter_reduce(0, to, sent, how, include_self=False) for how in ("amax", "mean")]

    calls = [(torch.randn(n, 5), torch.randint(n, (2, e))) for n, e in ((6, 9), (20, 3), (4, 0), (3, 200))]
    return Case(Fn(gather), calls, ({0: AUTO}, {1: Dim("edges", min=0)}))


# Wrappers that change no value


@case
def repeated_block_is_marked_as_a_region() -> Case:
    """A block under nested_compile_region runs with each layer's own weights."""

    class Block(nn.Linear):
        @torch.compiler.nested_compile_region
        def forward(self, x):
            return x + F.linear(x, self.weight, self.bias).tanh()

    module = nn.Sequential(Block(6, 6), Block(6, 6), Block(6, 6))
    return Case(module, [(torch.randn(n, 6),) for n in (4, 2, 19)], ({0: AUTO},))


@case
def training_wrappers_are_left_in() -> Case:
    """Checkpointing, a profiler range and a custom autograd function compute what their bodies do."""
    from torch.utils.checkpoint import checkpoint

    class Snap(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return (x * 4).floor()

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    def run(self, x):
        with torch.profiler.record_function("block"):
            y = checkpoint(self.layer, Snap.apply(x), use_reentrant=False)
        return checkpoint(self.layer, y, use_reentrant=True)

    return Case(With(run, layer=nn.Linear(5, 5)), [(torch.randn(n, 5),) for n in (4, 1, 9)], each({0: AUTO}))


@case
def a_print_is_left_in() -> Case:
    """A print operator in the graph does not stop the model from compiling."""

    def noisy(x):
        torch.ops.aten._print("")
        torch._assert_async(x.isfinite().all(), "the input is not finite")
        return x.cumsum(0)

    return Case(Fn(noisy), [(torch.randn(n),) for n in (4, 9)], ({0: AUTO},), refused=[(torch.tensor([1, NAN]),)])


@case
def autocast_is_switched_off_inside() -> Case:
    """A float32 island inside a bfloat16 region keeps its precision, and each result has eager's type."""

    def run(self, x, positions):
        with torch.autocast("cpu", torch.bfloat16):
            y = self.layer(x)
            with torch.autocast("cpu", enabled=False):
                angles = positions[:, None] @ self.rates[None]
            return angles, y, y * angles.cos().to(y.dtype), F.mse_loss(y, x) > 0, torch.einsum("nc,mc->nm", x, y)

    module = With(run, layer=nn.Linear(8, 8), rates=torch.rand(8))
    calls = [(torch.randn(n, 8), torch.arange(n) + 3001.0) for n in (5, 2, 19)]
    return Case(module, calls, each({0: AUTO}, {0: AUTO}))


@case
def lists_of_tensors_are_updated_together() -> Case:
    """foreach operators scale a list of tensors and move a list of buffers towards them."""

    def follow(self, a, b):
        scaled = torch._foreach_mul([a, b], 0.5)
        torch._foreach_lerp_([self.first, self.second], scaled, 0.25)
        return torch.stack(torch._foreach_norm([self.first, self.second]))

    module = With(follow, first=torch.randn(3), second=torch.randn(2, 5))
    return Case(module, [(torch.randn(3), torch.randn(2, 5)) for _ in range(3)])


@case
def symbolic_helpers_on_sizes() -> Case:
    """sym_min, sym_max, sym_float, sym_int and shifts of sizes set shapes and values."""

    def crop(x):
        h, w = x.shape
        side = torch.sym_min(h, w)
        scale = 12 / torch.sym_float(torch.sym_max(h, w))
        return x.new_ones(side) * scale, torch.arange(torch.sym_int(w * scale) + 2), x + (h << 2) + (w >> 1)

    return Case(Fn(crop), [(torch.randn(h, w),) for h, w in ((5, 9), (9, 5), (7, 7), (3, 40))], ({0: AUTO, 1: AUTO},))


# Arguments


@dataclasses.dataclass
class Request:
    tokens: torch.Tensor
    gain: torch.Tensor
    mask: torch.Tensor | None = None


torch.export.register_dataclass(Request, serialized_type_name="reports.Request")
Span = collections.namedtuple("Span", "low high")
torch.utils._pytree._register_namedtuple(Span, serialized_type_name="reports.Span")


@case
def dict_argument_in_another_order() -> Case:
    """A dict's tensors are found by key, beside a named tuple, a None and a tensor with no axes."""

    def score(batch, span, unused):
        return {"z": (batch["b"] - batch["a"]).clamp(span.low, span.high), "none": None, "a": span.low * 2}

    def call(*keys):
        return {key: torch.randn(5) for key in keys}, Span(torch.tensor(-0.5), torch.tensor(0.7)), None

    return Case(Fn(score), [call("a", "b"), call("b", "a")])


@case
def dataclass_argument_with_an_empty_field() -> Case:
    """A registered dataclass is passed as the module takes it, with an optional field left out."""
    module = Fn(lambda request: request.tokens * request.gain + (0 if request.mask is None else request.mask))
    return Case(module, [(Request(torch.randn(2, 5), torch.tensor(gain)),) for gain in (0.5, 3.0)])


@case
def cache_object_is_an_argument() -> Case:
    """A decoder takes transformers' DynamicCache, of any length, as the module does."""
    from transformers import DynamicCache
    from transformers.integrations.executorch import register_dynamic_cache_export_support

    if DynamicCache not in torch.utils._pytree.SUPPORTED_NODES:
        register_dynamic_cache_export_support()

    def step(x, cache):
        past = cache.layers[0]
        keys, values = torch.cat([past.keys, x], dim=2), torch.cat([past.values, x * 2], dim=2)
        return F.scaled_dot_product_attention(x, keys, values)

    def call(n):
        cache = DynamicCache()
        cache.update(torch.randn(1, 2, n, 8), torch.randn(1, 2, n, 8), 0)
        return torch.randn(1, 2, 1, 8), cache

    return Case(Fn(step), [call(n) for n in (5, 2, 40)], (None, [[{2: AUTO}], [{2: AUTO}]]))


# Weights and buffers


@case
def weights_are_views_of_one_block() -> Case:
    """Weights that are offset, stepped, transposed or broadcast views of one block keep their own elements."""
    block = torch.randn(12, 10)
    parts = {
        "first": nn.Parameter(block[2:8, 1:5]),
        "second": nn.Parameter(block.t()[1::3, 6:]),
        "shift": block[11, 3:4].expand(3),
        "whole": block,
    }

    def run(self, x):
        return F.linear(F.linear(x, self.first), self.second, self.shift) + self.whole[0, 0]

    return Case(With(run, **parts), [(torch.randn(n, 4),) for n in (3, 1, 20)], each({0: AUTO}))


@case
def one_buffer_under_two_names() -> Case:
    """A buffer that two layers share, and that is left out of the state dict, is one state; returning it is fine."""

    class Tally(nn.Module):
        def __init__(self, total):
            super().__init__()
            self.register_buffer("total", total, persistent=False)

        def forward(self, x):
            return x + self.total.add_(x.sum(dim=0) * 0.1)

    total = torch.ones(3)
    module = nn.Sequential(Tally(total), nn.Tanh(), Tally(total))
    return Case(module, [(torch.randn(n, 3),) for n in (4, 2, 7)], ({0: AUTO},))


@case
def buffers_are_views_of_one_cache() -> Case:
    """Keys and values are two buffers that are halves of one allocation, and both are written."""

    def step(self, x, slot):
        self.keys.index_copy_(0, slot, x)
        self.values.index_copy_(0, slot, x.cos())
        return (x @ self.keys.T).softmax(-1) @ self.values

    cache = torch.randn(2, 6, 4)
    calls = [(torch.randn(1, 4), torch.tensor([slot])) for slot in (0, 3, 5, 3)]
    return Case(With(step, keys=cache[0], values=cache[1]), calls)


@case
def weights_with_no_elements() -> Case:
    """A rank-0 adapter, an empty prefix and a scalar parameter take part like any other weight."""

    def run(self, x):
        y = x + self.up(self.down(x)) * self.gain
        return torch.cat([self.prefix.expand(x.size(0), -1), y], dim=1), self.prefix.sum()

    parts = {"down": nn.Linear(5, 0), "up": nn.Linear(0, 5), "gain": nn.Parameter(torch.tensor(1.5))}
    parts["up"].bias.data.normal_()
    module = With(run, prefix=torch.zeros(1, 0), **parts)
    return Case(module, [(torch.randn(n, 5),) for n in (3, 1, 20)], each({0: AUTO}))


# Types


@case
def sixteen_bit_unsigned_input() -> Case:
    """A uint16 depth image is read as unsigned, and a result can be stored as one."""

    def halve(depth):
        metres = depth.float() / 1000
        return metres, (depth.int() // 2 + 30_000).to(torch.uint16)

    calls = [(torch.randint(65_536, (n, 7)).to(torch.uint16),) for n in (4, 1, 19)]
    return Case(Fn(halve), calls, ({0: AUTO},))


@case
def wide_unsigned_identifiers() -> Case:
    """uint32 and uint64 values above the signed range convert, compare and multiply as unsigned."""

    def mix(small, large):
        return small.long() % 1000, large.double(), large == small.to(torch.uint64), small * small

    def call(n):
        return torch.randint(2**32, (n,)).to(torch.uint32), torch.randint(-(2**62), 2**62, (n,)).to(torch.uint64)

    return Case(Fn(mix), [call(n) for n in (6, 1, 19)], ({0: AUTO}, {0: AUTO}))


@case
def weights_are_stored_in_float8() -> Case:
    """A float8 weight is widened and scaled before an ordinary product."""
    parts = {"packed": (8 * torch.randn(6, 16)).to(torch.float8_e4m3fn), "scale": torch.rand(6, 1)}
    module = With(lambda self, x: F.linear(x, self.packed.float() * self.scale), **parts)
    return Case(module, [(torch.randn(n, 16),) for n in (3, 1, 20)], each({0: AUTO}))


@case
def weights_are_packed_in_four_bits() -> Case:
    """PyTorch's own int4 product for the CPU gives eager's result, on plain tensors."""
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (32, 64), dtype=torch.int32), 2)

    def project(self, x):
        return torch.ops.aten._weight_int4pack_mm_for_cpu(x, self.packed, 32, self.ranges)

    module = With(project, packed=packed, ranges=0.1 * torch.rand(2, 32, 2))
    return Case(module, [(torch.randn(n, 64),) for n in (3, 2, 20)], each({0: AUTO}))


@case
def activations_are_quantised_for_each_token() -> Case:
    """Dynamic quantisation on plain tensors: each row picks its own scale and zero point."""
    import torch.ao.quantization.fx._decomposed

    ops = torch.ops.quantized_decomposed

    def round_trip(x):
        scale, zero = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        narrow = ops.quantize_per_token(x, scale, zero, -128, 127, torch.int8)
        return ops.dequantize_per_token(narrow, scale, zero, -128, 127, torch.int8, torch.float32)

    return Case(Fn(round_trip), [(torch.randn(n, 12),) for n in (4, 2, 9)], ({0: AUTO},))


# Folding and fusion


@case
def batch_norm_after_grouped_transposed_convolution() -> Case:
    """A norm scales the output channels of a grouped transposed convolution; a shared weight is not changed by it."""

    def run(self, x):
        y = self.up(x)
        return self.first(y).relu(), self.second(self.up(x.flip(1))), y, self.conv(self.before(x))

    parts = {
        "up": nn.ConvTranspose2d(6, 6, 3, stride=2, groups=2, output_padding=1, bias=False),
        "conv": nn.Conv2d(6, 4, 3, padding=1),
        "first": trained(nn.BatchNorm2d(6)),
        "second": trained(nn.BatchNorm2d(6, affine=False)),
        "before": trained(nn.BatchNorm2d(6)),
    }
    calls = [(torch.randn(2, 6, h, w),) for h, w in ((4, 5), (2, 2), (9, 17))]
    return Case(With(run, **parts), calls, each({2: AUTO, 3: AUTO}))


@case
def explicit_padding_is_not_the_pools_own() -> Case:
    """Zeros padded before a pool take part in its maximum and its count; padding that crops precedes a convolution."""

    def run(self, x):
        padded = F.pad(x, (1, 1, 1, 1))
        pools = F.max_pool2d(padded, 3, 2), F.avg_pool2d(padded, 3, 2, 1, ceil_mode=True, count_include_pad=False)
        return *pools, self.conv(F.pad(x, (-1, 2, 1, -2))), self.conv(F.pad(x, (1, 1, 1, 1), value=0.5))

    calls = [(-torch.rand(2, 16, h, w) - 0.1,) for h, w in ((8, 9), (6, 6), (19, 34))]
    return Case(With(run, conv=nn.Conv2d(16, 16, 3, padding=1)), calls, each({2: AUTO, 3: AUTO}))


@case
def strided_view_of_a_convolution() -> Case:
    """as_strided and view read a convolution's result in eager's layout, whichever layout computed it."""

    def run(self, x):
        y = self.plain(x).relu()
        z = self.last(x.contiguous(memory_format=torch.channels_last))
        return y.as_strided((5, 4, 3), (150, 12, 2), 7), z.as_strided((9, 16), (32, 1)), y.view(2, -1)[:, ::7]

    last = nn.Conv2d(16, 16, 3, padding=1).to(memory_format=torch.channels_last)
    return Case(With(run, plain=nn.Conv2d(16, 16, 3, padding=1), last=last), [(torch.randn(2, 16, 12, 12),)])


@case
def strided_view_starts_after_a_single_row() -> Case:
    """Slicing past an axis of size 1 moves the offset by that axis's stride, and as_strided starts there."""
    module = Fn(lambda grid: grid[0].unsqueeze(0)[1:].as_strided((2, 3), (6, 2)) + 1)
    return Case(module, [(torch.randn(4, 6),)])


@case
def residual_is_the_convolutions_own_input() -> Case:
    """A convolution's result is added in place to the tensor that it reads, and an older copy stays as it was."""

    def run(self, x):
        y = x.relu()
        before = y.clone()
        y += self.wide(y)
        y += self.depthwise(y)
        x += self.point(x)
        return y, before

    parts = {"wide": nn.Conv2d(16, 16, 3, padding=1), "depthwise": nn.Conv2d(16, 16, 5, padding=2, groups=16)}
    module = With(run, point=nn.Conv2d(16, 16, 1), **parts)
    calls = [(torch.randn(1, 16, h, w),) for h, w in ((12, 12), (3, 2), (70, 45))]
    return Case(module, calls, each({2: AUTO, 3: AUTO}))


@case
def streaming_state_is_shifted_and_swapped() -> Case:
    """A convolution's history is refilled from a tensor made of it, and two buffers trade places."""

    def step(self, chunk):
        window = torch.cat([self.history, chunk], dim=2)
        self.history.copy_(window[..., -4:])
        older = self.even.clone()
        self.even.copy_(self.odd)
        self.odd.copy_(older + chunk.mean())
        return self.conv(window) + older[:, None], self.odd * 1

    parts = {"history": torch.zeros(1, 3, 4), "even": torch.randn(3), "odd": torch.randn(3)}
    module = With(step, conv=nn.Conv1d(3, 3, 5), **parts)
    return Case(module, [(torch.randn(1, 3, n),) for n in (6, 2, 3, 40)], each({2: AUTO}))


@case
def frozen_product_keeps_alpha_and_beta() -> Case:
    """addmm with constant weights keeps its two factors, and a beta of 0 ignores a NaN bias."""

    def run(self, x):
        scaled = torch.addmm(self.bias, x, self.weight, beta=-0.5, alpha=3)
        return scaled.relu(), torch.addmm(self.bias * NAN, x, self.weight, beta=0, alpha=0.25)

    module = With(run, weight=torch.randn(64, 128), bias=torch.randn(128))
    return Case(module, [(torch.randn(n, 64),) for n in (20, 1, 70)], each({0: AUTO}))


@case
def layer_norm_lookalikes() -> Case:
    """Statistics that drop their axis, or a scale along the other axis, are not a layer norm of a square input."""

    def run(self, x):
        crossed = x - x.mean(-1)
        centred = x - x.mean(-1, keepdim=True)
        normal = centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()
        return crossed / (crossed.square().mean(-1) + 1e-5).sqrt() * self.gain, normal * self.gain[:, None], centred

    return Case(With(run, gain=torch.randn(24)), [(torch.randn(24, 24) + torch.randn(24, 1),)])


@case
def zero_times_infinity_is_not_folded() -> Case:
    """x * 0, x - x, x / x and a product with zero weights keep the NaNs of eager."""

    def run(self, x):
        return x * 0, x - x, x / x, x * self.zeros[0], x @ self.zeros, 1 / (x * 0 + 0.0), x @ self.identity

    def call(n):
        x = torch.randn(n, 4)
        x[0] = torch.tensor([INF, 0.0, -1.0, 2.0])
        x[-1, 2] = NAN
        return (x,)

    module = With(run, zeros=torch.zeros(4, 4), identity=torch.eye(4))
    return Case(module, [call(n) for n in (3, 2, 20)], each({0: AUTO}))


@case
def infinity_stays_local_in_a_wide_convolution() -> Case:
    """An infinite pixel makes its own neighbours infinite, not NaN, and leaves the rest alone."""
    conv = nn.Conv2d(32, 32, 3, padding=1)
    conv.weight.data.abs_().add_(0.01)

    def call(side):
        x = torch.randn(1, 32, side, side)
        x[0, 3, 5, 6] = INF
        return (x,)

    return Case(conv, [call(side) for side in (24, 8, 37)], ({2: AUTO, 3: AUTO},))


@case
def convolution_of_nonnegatives_is_nonnegative() -> Case:
    """Positive weights over squares give no negative sum beside a blank area, so its root is never NaN."""

    def energy(self, x):
        return F.conv2d(x.square(), self.pooling, padding=1).sqrt()

    def call(side):
        x = torch.randn(1, 16, side, side)
        x[..., side // 2 - 1 :] = 0
        return (x,)

    module = With(energy, pooling=torch.rand(16, 16, 3, 3))
    return Case(module, [call(side) for side in (24, 10, 26, 37)], each({2: AUTO, 3: AUTO}))
