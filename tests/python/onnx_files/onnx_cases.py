"""Small ONNX models with dynamic sizes, in ONNX's text syntax."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.parser

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def codes(dtype, *shape, high=256):
    return RANDOM.integers(0, high, shape).astype(dtype)


def integers(*values, dtype="i8"):
    return np.array(values, dtype)


@dataclass
class Case:
    """`text` is a graph without its name. Each of `calls` has its inputs."""

    text: str
    calls: list
    weights: dict = field(default_factory=dict)
    opset: int = 21
    functions: str = ""

    def model(self):
        header = f'<ir_version: 10, opset_import: ["": {self.opset}, "com.microsoft": 1, "local": 1]>'
        model = onnx.parser.parse_model(f"{header} graph_name {self.text} {self.functions}")
        for name, value in self.weights.items():
            tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))
            model.graph.initializer.append(tensor)
            model.graph.initializer[-1].name = name
        return model


def on_images(nodes, opset=21, **weights):
    calls = [[floats(1, 3, 7, 9)], [floats(2, 3, 10, 8)]]
    return Case(f"(float[n, 3, rows, columns] x) => (float[?, ?, ?, ?] y) {{ {nodes} }}", calls, weights, opset)


def resize(attributes, scales):
    return on_images(f"y = Resize <{attributes}> (x, , scales)", scales=np.array([1, 1, *scales], "f4"))


def recurrent(operator, gates, attributes, more=""):
    outputs = "y, h, c" if operator == "LSTM" else "y, h"
    declared = "float[?, ?, ?, ?] y, float[?, ?, ?] h" + (", float[?, ?, ?] c" if operator == "LSTM" else "")
    return Case(
        f"""(float[t, n, 5] x, int32[n] lengths) => ({declared}) {{
            {outputs} = {operator} <hidden_size = 4, direction = "bidirectional" {attributes}>
                (x, w, r, b, lengths {more}) }}""",
        [[floats(6, 2, 5), integers(6, 6, dtype="i4")], [floats(7, 3, 5), integers(2, 7, 5, dtype="i4")]],
        {"w": floats(2, gates * 4, 5), "r": floats(2, gates * 4, 4) / 2, "b": floats(2, gates * 8)}
        | ({"p": floats(2, 12)} if more else {}),
    )


def grouped_query_attention(attributes):
    def call(batch, count, past):
        caches = [floats(batch, 2, past, 16) for _ in range(2)]
        lasts = np.full(batch, past + count - 1, "i4")
        return [floats(batch, count, 128), *caches, lasts, np.array(past + count, "i4")]

    return Case(
        f"""(float[n, s, 128] x, float[n, 2, p, 16] k, float[n, 2, p, 16] v, int32[n] lasts, int32 total)
            => (float[?, ?, ?] y, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values) {{
            y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, {attributes}>
                (x, , , k, v, lasts, total, cosines, sines) }}""",
        [call(2, 6, 0), call(2, 1, 6), call(1, 3, 5)],
        {"cosines": np.cos(angles := floats(32, 8)), "sines": np.sin(angles)},
    )


def spelt_attention(length):
    """One query sees no key, one has a score of NaN, and one value is NaN."""
    values, bias = floats(1, 2, length, 8), floats(length, length)
    bias[1], bias[2, 3], values[0, 1, 2, 5] = -np.inf, np.nan, np.nan
    return [floats(1, 2, length, 8), floats(1, 2, 8, length), values, bias]


def cached_attention(past, blind):
    """Two queries. In head 1, one may see no key, beside a value that is NaN."""
    values, bias = floats(1, 2, past + 2, 8), floats(2, 2, past + 2)
    if blind:
        bias[1, 0], values[0, 1, 2, 5] = -np.inf, np.nan
    return [floats(1, 2, 2, 8), floats(1, 2, past, 8), floats(1, 2, 2, 8), values, bias]


def nibbles(*shape):
    return onnx.helper.make_tensor("", onnx.TensorProto.INT4, shape, RANDOM.integers(-8, 8, shape).ravel().tolist())


ROWS = [[floats(1, 64)], [floats(19, 64)]]
SHAPES = {
    "shape arithmetic": Case(
        """(float[n, s, 12] x) => (float[?, ?, ?, ?] y, int64[1] half) {
            shape = Shape (x)  narrow = Cast <to = 6> (shape)  front = Slice (narrow, zero, two)
            wide = Cast <to = 7> (front)  new = Concat <axis = 0> (wide, rest)  heads = Reshape (x, new)
            length = Gather (shape, one)  half = Div (length, two)  y = Slice (heads, half, end, one) }""",
        [[floats(2, 5, 12)], [floats(1, 1, 12)], [floats(3, 8, 12)]],
        {"zero": [0], "one": [1], "two": [2], "rest": [3, -1], "end": [2**63 - 1]},
    ),
    "backward slice": Case(
        "(float[n, m] x) => (float[?, ?] y) { y = Slice (x, starts, ends, axes, steps) }",
        [[floats(1, 1)], [floats(5, 8)], [floats(0, 3)]],
        {"starts": [-1, 6], "ends": [-(2**63), 1], "axes": [0, -1], "steps": [-1, -2]},
    ),
    "shapes and axes as inputs": Case(
        """(float[n, m] x, int64[3] shape, int64[1] axis) => (float[?, ?] y) {
            cube = Reshape (x, shape)  y = ReduceMax <keepdims = 0> (cube, axis) }""",
        [[floats(4, 6), integers(0, -1, 2), integers(1)], [floats(3, 10), integers(5, 2, 3), integers(-3)]],
    ),
    "expand either way": Case(
        "(float[a, b] x, float[c, d] like) => (float[?, ?] y) { shape = Shape (like)  y = Expand (x, shape) }",
        [[floats(1, 4), floats(3, 1)], [floats(3, 1), floats(3, 5)]],
    ),
    "wide reflection": on_images('y = Pad <mode = "reflect"> (x, pads)', pads=[0, 0, 2, -1, 0, 0, 6, 3]),
    "old softmax": on_images("y = Softmax <axis = 2> (x)", opset=11),
    "sequence": Case(
        """(float[3, n] x) => (float[?, ?] y) {
            rows = SplitToSequence <keepdims = 0> (x)  last = SequenceAt (rows, back)
            more = SequenceInsert (rows, last, first)  y = ConcatFromSequence <axis = 1, new_axis = 1> (more) }""",
        [[floats(3, 1)], [floats(3, 5)]],
        {"back": -1, "first": 0},
    ),
    "length from data": Case(
        """(float[n] x) => (float[?] y) {
            above = Relu (x)  places = NonZero (above)  rows = Transpose (places)  y = GatherND (x, rows) }""",
        [[floats(9)], [-np.ones(3, "f4")]],
    ),
}
WINDOWS = {
    "same convolution": on_images(
        'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 3]> (x, w, b)', w=floats(20, 3, 4, 3), b=floats(20)
    ),
    "uneven transposed convolution": on_images(
        "y = ConvTranspose <strides = [2, 3], pads = [1, 0, 2, 1], output_padding = [1, 2]> (x, w, b)",
        w=floats(3, 5, 4, 3),
        b=floats(5),
    ),
    "overhanging maximum": on_images(
        "y = MaxPool <kernel_shape = [3, 2], strides = [2, 3], pads = [0, 1, 1, 0], ceil_mode = 1> (x)"
    ),
    "uneven mean": on_images("y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 1, 2, 0]> (x)"),
    "whole nearest": resize('coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', [2, 3]),
    "nearest": resize('mode = "nearest"', [0.7, 1.5]),
    "linear": resize('mode = "linear", coordinate_transformation_mode = "align_corners"', [2, 0.5]),
    "antialiased": resize('mode = "cubic", antialias = 1', [0.5, 0.4]),
    "suppression": Case(
        """(float[n, k, 4] boxes, float[n, 3, k] scores) => (int64[?, 3] y) {
            y = NonMaxSuppression (boxes, scores, most, overlap, least) }""",
        [[floats(2, 30, 4), floats(2, 3, 30)], [floats(1, 2, 4), -np.ones((1, 3, 2), "f4")]],
        {"most": [5], "overlap": np.float32([0.2]), "least": np.float32([0.1])},
    ),
    "spectrogram": Case(
        "(float[n, t, 1] x) => (float[?, ?, ?, 2] y) { y = STFT (x, step, window) }",
        [[floats(1, 128, 1)], [floats(2, 500, 1)]],
        {"step": 50, "window": np.hanning(128).astype("f4")},
    ),
}
CONTROL = {
    "branch on a size": Case(
        """(float[n] x) => (float[?] y) {
            size = Size (x)  is_long = Greater (size, three)
            y = If (is_long) <then_branch = a () => (float[?] z) { z = Concat <axis = 0> (x, x) },
                              else_branch = b () => (float[?] z) { z = Neg (x) }> }""",
        [[floats(2)], [floats(5)]],
        {"three": 3},
    ),
    "loop that ends early": Case(
        """(float[n] x, int64 most) => (float[?] y, float[?, ?] all) {
            y, all = Loop (most, yes, x) <
                body = step (int64 i, bool on, float[?] v) => (bool more, float[?] w, float[?] row) {
                w = Add (v, v)  size = Abs (w)  top = ReduceMax <keepdims = 0> (size)  more = Less (top, limit)
                number = Cast <to = 1> (i)  row = Add (w, number) }> }""",
        [[floats(4), np.array(2**63 - 1)], [floats(3) / 100, np.array(2)]],
        {"yes": True, "limit": np.float32(100)},
    ),
    "scan": Case(
        """(float[2] start, float[2, t] x) => (float[2] y, float[2, ?] all) {
            y, all = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1], body = step (float[2] v, float[2] item) => (float[2] w, float[2] row) {
                w = Add (v, item)  row = Mul (w, item) }> }""",
        [[floats(2), floats(2, 1)], [floats(2), floats(2, 9)]],
    ),
    "functions": Case(
        "(float[n] x) => (float[?] y) { a = local.twice <slope = 0.5> (x)  y = local.twice (a) }",
        [[floats(7)]],
        functions="""<domain: "local", opset_import: ["": 21]> twice <slope: float = 0.25> (x) => (y) {
            a = LeakyRelu <alpha: float = @slope> (x)  y = Add (a, x) }""",
    ),
    "lstm": recurrent("LSTM", 4, ""),
    "lstm with peepholes": recurrent("LSTM", 4, ", clip = 1.5", ", , , p"),
    "gru": recurrent("GRU", 3, ""),
    "gru that resets later": recurrent("GRU", 3, ", linear_before_reset = 1"),
    "rnn": recurrent("RNN", 1, ', activations = ["Relu", "Relu"]'),
}
QUANTISED = {
    "quantised lstm": Case(
        """(float[t, n, 5] x) => (float[?, ?, ?, ?] y, float[?, ?, ?] h, float[?, ?, ?] c) {
            y, h, c = com.microsoft.DynamicQuantizeLSTM <hidden_size = 4, direction = "bidirectional">
                (x, w, r, b, , , , , scales, zeros, scales, zeros) }""",
        [[floats(6, 1, 5)], [floats(11, 1, 5)]],
        {"w": codes("u1", 2, 5, 16), "r": codes("u1", 2, 4, 16), "b": floats(2, 32)}
        | {"scales": np.array([0.01, 0.005], "f4"), "zeros": np.array([128, 120], "u1")},
    ),
    "integer product": Case(
        "(uint8[n, 70] x, uint8 zero) => (int32[?, 24] y) { y = MatMulInteger (x, w, zero, zeros) }",
        [[codes("u1", 1, 70), np.array(3, "u1")], [codes("u1", 21, 70), np.array(200, "u1")]],
        {"w": codes("u1", 70, 24), "zeros": codes("u1", 24)},
    ),
    "integer convolution": Case(
        """(uint8[n, 16, t] x, uint8 zero) => (int32[?, ?, ?] y) {
            y = ConvInteger <pads = [2, 1], group = 2, dilations = [2]> (x, w, zero, own) }""",
        [[codes("u1", 1, 16, 5), np.array(3, "u1")], [codes("u1", 2, 16, 40), np.array(200, "u1")]],
        {"w": codes("u1", 64, 8, 3, high=128), "own": np.uint8(60)},
    ),
    "int4 by blocks": Case(
        """(float[n, 64] x) => (float[?, 9] y) {
            w = DequantizeLinear <axis = 0, block_size = 32> (q, scales, zeros)  y = MatMul (x, w) }""",
        ROWS,
        {"q": nibbles(64, 9), "scales": floats(2, 9), "zeros": nibbles(2, 9)},
    ),
    "packed product": Case(
        """(float[n, 64] x) => (float[?, 24] y) {
            y = com.microsoft.MatMulNBits <K = 64, N = 24, bits = 4, block_size = 16> (x, q, scales, zeros) }""",
        ROWS,
        {"q": codes("u1", 24, 4, 8), "scales": floats(24, 4), "zeros": codes("u1", 24, 2)},
    ),
    "packed embedding": Case(
        """(int64[n] rows) => (float[?, 64] y) {
            y = com.microsoft.GatherBlockQuantized <block_size = 32> (q, rows, scales) }""",
        [[integers(0, 9, -1, 3)]],
        {"q": codes("u1", 10, 32), "scales": floats(10, 2)},
    ),
    "dynamic product": Case(
        "(float[n, 64] x) => (float[?, 24] y) { y = com.microsoft.DynamicQuantizeMatMul (x, q, scales, , bias) }",
        ROWS,
        {"q": codes("i1", 64, 24, high=64) - 32, "scales": floats(24), "bias": floats(24)},
    ),
}
TRANSFORMERS = {
    "skips": Case(
        """(float[1, n, 64] x) => (float[1, ?, 64] y) {
            a = com.microsoft.FastGelu (x, bias)
            b, , , total = com.microsoft.SkipLayerNormalization (x, a, scale, bias, bias)
            c = com.microsoft.SkipSimplifiedLayerNormalization (b, total, scale)
            d = SimplifiedLayerNormalization <epsilon = 0.01> (c, scale)
            y = com.microsoft.FusedMatMul <alpha = 0.5, transB = 1> (d, w) }""",
        [[rows[None]] for (rows,) in ROWS],
        {"scale": floats(64), "bias": floats(64), "w": floats(64, 64)},
    ),
    "attention whose batch a guard fixes": Case(
        """(float[n, 2, s, 8] x, float[2, 2, 6, 8] k) => (float[?, ?, ?, ?] y) {
            q = Cast <to = 10> (x)  h = Cast <to = 10> (k)  a = Attention (q, h, h, mask)  y = Cast <to = 1> (a) }""",
        [[floats(2, 2, 3, 8), floats(2, 2, 6, 8)]],
        {"mask": np.eye(6, dtype=bool)[:2].reshape(2, 1, 1, 6).repeat(3, 2)},
        opset=23,
    ),
    "exported attention": Case(
        """(float[n, 2, s, 8] q, float[n, 2, 8, s] k, float[n, 2, s, 8] v, float[s, s] bias)
            => (float[?, ?, ?, ?] y) {
            products = MatMul (q, k)  scores = Add (products, bias)  weights = Softmax (scores)
            blind = IsNaN (weights)  safe = Where (blind, zero, weights)  y = MatMul (safe, v) }""",
        [spelt_attention(5), spelt_attention(70)],
        {"zero": np.float32(0)},
    ),
    "exported attention on a cache": Case(
        """(float[n, 2, s, 8] q, float[n, 2, p, 8] past, float[n, 2, s, 8] k, float[n, 2, t, 8] v, float[2, s, t] bias)
            => (float[?, ?, ?, ?] y) {
            keys = Concat <axis = 2> (past, k)  turned = Transpose <perm = [0, 1, 3, 2]> (keys)
            left = Mul (q, root)  right = Mul (turned, root)
            products = MatMul (left, right)  scores = Add (products, bias)  weights = Softmax (scores)
            blind = IsNaN (weights)  safe = Where (blind, zero, weights)  y = MatMul (safe, v) }""",
        [cached_attention(3, blind=False), cached_attention(3, blind=True), cached_attention(70, blind=True)],
        {"zero": np.float32(0), "root": np.float32(8**-0.25)},
    ),
    "grouped queries": grouped_query_attention("do_rotary = 1"),
    "windowed queries": grouped_query_attention(
        "do_rotary = 1, rotary_interleaved = 1, local_window_size = 3, softcap = 2.0"
    ),
}
CASES = SHAPES | WINDOWS | CONTROL | QUANTISED | TRANSFORMERS
