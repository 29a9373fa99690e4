// Window functions, Fourier transforms and their phases.
#include "compiler/frontends/onnx/operators/axes.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/composites/fourier.h"
#include "compiler/ops/shapes/ranges.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::onnx {
namespace {

constexpr int64_t longest_precise_transform = 64;

Tensor window(const Call& call, double constant, double first, double second) {
  return window_function(call.builder(), call.size(0), call.flag("periodic", true),
                         call.dtype("output_datatype", DType::f32),
                         [&](Tensor phase) { return cosine_sum(phase, constant, first, second); });
}

struct Request {
  Expr length;
  bool is_inverse = false;
  bool is_onesided = false;  // The spectrum is half of a real signal's.
};

// `x` is [..., samples, 1 or 2], and a complex number is its real and then its imaginary part.
Tensor transformed(Tensor x, const Request& transform) {
  Builder& builder = x.builder();
  // Short sums cost little in float64, which keeps the phase of a faint frequency.
  if ((transform.length <= longest_precise_transform).is_true()) x = cast(x, DType::f64);
  builder.require(x.size(-1) == 1 || x.size(-1) == 2, {"the last size must be 1 or 2, not {}", {x.size(-1)}});
  const int axis = x.rank() - 2;
  const Transform along{axis, transform.length,
                        transform.is_inverse ? Towards::samples : Towards::frequencies};
  const Exprs none(x.rank(), 0);
  const ComplexParts parts = parts_of(pad(x, none, with(none, axis + 1, 2 - x.size(-1)), real(0, x.dtype())));
  Tensor result;
  if (transform.is_inverse && transform.is_onesided) {
    result = unsqueeze(transform_to_reals(parts, along), axis + 1);
  } else if (x.size(-1).is(1)) {
    result = paired(transform_of_reals(parts.real, along, transform.is_onesided));
  } else {
    result = paired(fourier_transform(parts, along));
    if (transform.is_onesided) result = slice(result, axis, 0, transform.length / 2 + 1);
  }
  if (!transform.is_inverse) return result;
  return elementwise(result, [&](Expr sum) { return sum / cast(transform.length, x.dtype()); });
}

Tensor fourier(const Call& call) {
  const Tensor x = call.floats(0, 2);
  const Expr given = call.has(2) ? call.size(2) : Expr(call.integer("axis", call.opset() < 20 ? 1 : -2));
  const int axis = AxisList(call.builder(), {given}, x.rank()).fixed()[0], last = x.rank() - 2;
  expect(axis <= last, "the last axis holds the parts of each number");
  Request transform{x.size(axis), call.flag("inverse"), call.flag("onesided")};
  if (transform.is_inverse && transform.is_onesided) transform.length = 2 * (transform.length - 1);
  if (call.has(1)) transform.length = call.size(1);
  return cast(move_axis(transformed(move_axis(widen(x), axis, last), transform), last, axis), x.dtype());
}

Tensor short_time_fourier(const Call& call) {
  const Tensor x = call.floats(0, 2, 3);
  const Expr length = call.has(3) ? call.size(3) : call.floats(2, 1, 1).size(0);
  Tensor frames =
      transpose(windows_along(widen(x.rank() == 2 ? unsqueeze(x, 2) : x), 1, length, call.size(1)), 2, 3);
  if (call.has(2)) {
    require_shape(call.floats(2), {length}, "the window");
    frames = frames * unsqueeze(cast(call.floats(2), frames.dtype()), 1);
  }
  return cast(transformed(frames, {.length = length, .is_onesided = call.flag("onesided", true)}), x.dtype());
}

bool is_part_of_spectrum(const Graph& graph, Expr element) {
  for (Exprs reads = collect(element, Op::load); reads.size() == 1;) {
    const Node& source = graph[reads[0].source()];
    if (!source.is<prim::Map>()) return operation_of<Fourier>(source) != nullptr;
    reads = collect(source.as<prim::Map>()->value, Op::load);
  }
  return false;
}

// Exporters spell a phase as atan(imaginary / real). Whether a frequency that is absent comes out as exactly
// 0 / 0 depends on rounding, so its phase is 0, as in the model that was exported.
Tensor arctangent(const Call& call) {
  const Tensor x = call.tensor(0);
  const auto* map = x.node().as<prim::Map>();
  const Exprs quotients = map == nullptr ? Exprs() : collect(map->value, Op::div);
  const auto is_part = [&](int side) {
    return is_part_of_spectrum(call.builder().graph(), quotients[0].operand(side));
  };
  const bool is_phase = quotients.size() == 1 && is_part(0) && is_part(1);
  const Tensor angles = elementwise(x, [](Expr ratio) { return apply(Op::atan, {ratio}); });
  if (!is_phase) return angles;
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr is_absent = quotients[0].operand(0) == 0 && quotients[0].operand(1) == 0;
    return choose(substitute(is_absent, axes_of(x.shape()), i), 0, angles.at(i));
  });
}

}  // namespace

void add_signals(Registry& registry) {
  registry.add("Atan", arctangent);
  registry.add("HannWindow", [](const Call& call) { return window(call, 0.5, 0.5, 0); });
  registry.add("BlackmanWindow", [](const Call& call) { return window(call, 0.42, 0.5, 0.08); });
  registry.add("HammingWindow", [](const Call& call) {
    if (call.opset() < 29) return window(call, 25.0 / 46, 21.0 / 46, 0);
    return window(call, call.number("alpha", 0.54F), call.number("beta", 0.46F), 0);
  });
  registry.add("DFT", fourier);
  registry.add("STFT", short_time_fourier);
}

}  // namespace ingot::onnx
