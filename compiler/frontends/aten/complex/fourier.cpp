// torch.fft, and the short-time transform and its inverse.
#include "compiler/ops/signals/fourier.h"

#include <algorithm>

#include "compiler/frontends/aten/complex/forms.h"
#include "compiler/frontends/aten/families.h"
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/shapes/padding.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::aten {
namespace {

// The values are those of the `normalization` argument.
enum class Scaling : uint8_t { none, by_root, by_length };

// Which side is real, and has only half of its counterpart stored.
enum class Half : uint8_t { neither, from_reals, to_reals };

struct Request {
  std::vector<Transform> transforms;  // `half` applies to the last.
  Half half = Half::neither;
  Scaling scaling = Scaling::none;
};

Tensor scaled(Tensor x, const Request& request) {
  if (request.scaling == Scaling::none) return x;
  Expr count = real(1, DType::f64);
  for (const Transform& each : request.transforms) count = count * cast(each.length, DType::f64);
  const Expr factor = cast(1 / (request.scaling == Scaling::by_root ? sqrt(count) : count), x.dtype());
  return elementwise(x, [&](Expr value) { return value * factor; });
}

// A real one has no imaginary part.
struct Signal {
  Tensor real;
  std::optional<Tensor> imaginary;

  ComplexParts parts() const {
    return {real, imaginary ? *imaginary : zeros(real.builder(), real.shape(), real.dtype())};
  }
  Value value() const { return imaginary ? complex_value(parts()) : Value(real); }
};

Signal signal_of(const Call& call, std::string_view name) {
  const ComplexParts parts = complex_parts(call, name);
  return {parts.real, call[name].as<Complex>() != nullptr ? std::optional(parts.imaginary) : std::nullopt};
}

Signal transformed(Signal x, const Request& request) {
  std::span rest(request.transforms);
  expect(!rest.empty() || request.half == Half::neither, "it needs at least one axis");
  expect(request.half != Half::from_reals || !x.imaginary, "the input must be real");
  const auto step = [&](const Transform& transform, bool is_onesided) {
    const ComplexParts next = x.imaginary ? fourier_transform(x.parts(), transform)
                                          : transform_of_reals(x.real, transform, is_onesided);
    x = {next.real, next.imaginary};
  };
  if (request.half == Half::from_reals) step(rest.back(), true);
  for (const Transform& transform : rest.first(rest.size() - (request.half == Half::neither ? 0 : 1)))
    step(transform, false);
  if (request.half == Half::to_reals)
    return {scaled(transform_to_reals(x.parts(), rest.back()), request), {}};
  const ComplexParts result = parts_of(scaled(paired(x.parts()), request));
  return {result.real, result.imaginary};
}

Scaling scaling_of(const Call& call, Towards towards) {
  const std::string norm = call.has("norm") ? call.string("norm") : "backward";
  expect(norm == "backward" || norm == "forward" || norm == "ortho",
         "the norm must be backward, forward or ortho");
  if (norm == "ortho") return Scaling::by_root;
  return (norm == "forward") == (towards == Towards::frequencies) ? Scaling::by_length : Scaling::none;
}

// A length of -1 is the input's own.
Request request_for(Tensor x, const Axes& axes, const Exprs& lengths, Towards towards, Half half) {
  expect_rank(x, axes.empty() ? 0 : 1, any_rank, "the input");
  expect(lengths.empty() || lengths.size() == axes.size(), "there must be a length for each axis");
  Request request{.half = half};
  for (size_t i = 0; i < axes.size(); ++i) {
    expect(std::ranges::count(axes, axes[i]) == 1, "the axes must differ");
    const bool is_halved = half == Half::to_reals && i + 1 == axes.size();
    const Expr own = is_halved ? 2 * (x.size(axes[i]) - 1) : x.size(axes[i]);
    request.transforms.push_back({axes[i], lengths.empty() || lengths[i].is(-1) ? own : lengths[i], towards});
  }
  return request;
}

Value named_transform(const Call& call, Towards towards, Half half) {
  const Signal x = signal_of(call, "self");
  const int rank = x.real.rank();
  const Exprs lengths = call.has("n") ? call.sizes("n") : call.has("s") ? call.sizes("s") : Exprs();
  expect(std::ssize(lengths) <= rank, "there are more lengths than axes");
  const Axes axes = call.has("dim")
                        ? call.axes("dim", rank)
                        : axis_range(call.has("s") ? rank - static_cast<int>(lengths.size()) : 0, rank);
  Request request = request_for(x.real, axes, lengths, towards, half);
  request.scaling = scaling_of(call, towards);
  return transformed(x, request).value();
}

Value decomposed_transform(const Call& call) {
  const Signal x = signal_of(call, "self");
  const bool to_reals = call.has("last_dim_size");
  const bool is_inverse = to_reals || (call.has("forward") && !call.flag("forward"));
  Request request = request_for(x.real, call.axes("dim", x.real.rank()), {},
                                is_inverse ? Towards::samples : Towards::frequencies,
                                to_reals                ? Half::to_reals
                                : call.flag("onesided") ? Half::from_reals
                                                        : Half::neither);
  if (to_reals && !request.transforms.empty()) request.transforms.back().length = call.size("last_dim_size");
  const int64_t scaling = call.integer("normalization");
  expect(scaling >= 0 && scaling <= 2, "the normalization must be 0, 1 or 2");
  request.scaling = static_cast<Scaling>(scaling);
  return transformed(x, request).value();
}

Tensor frequencies(const Call& call, bool is_onesided) {
  const Expr count = call.size("n");
  const DType type = call.dtype_or("dtype", DType::f32);
  expect(is_float(type), "frequencies must be floats");
  const Expr step =
      cast(1 / (cast(count, DType::f64) * cast(call.scalar("d"), DType::f64)), compute_type(type));
  return call.builder().map({is_onesided ? count / 2 + 1 : count}, [&](const Index& i) {
    const Expr cycles = is_onesided ? i[0] : select(2 * i[0] < count, i[0], i[0] - count);
    return cast(cast(cycles, step.dtype()) * step, type);
  });
}

Signal each_part(const Signal& x, const std::function<Tensor(Tensor)>& change) {
  return {change(x.real), x.imaginary ? std::optional(change(*x.imaginary)) : std::nullopt};
}

Signal product(const Signal& a, const Signal& b) {
  if (!b.imaginary) return each_part(a, [&](Tensor part) { return part * b.real; });
  if (!a.imaginary) return product(b, a);
  return {a.real * b.real - *a.imaginary * *b.imaginary, a.real * *b.imaginary + *a.imaginary * b.real};
}

struct Framing {
  Expr size, hop;
  Signal window;  // Of `size`.
};

Framing framing_of(const Call& call, DType type) {
  Builder& builder = call.builder();
  const Expr size = call.size("n_fft"), hop = call.has("hop_length") ? call.size("hop_length") : size / 4;
  const Expr length = call.has("win_length") ? call.size("win_length") : size;
  builder.require(hop > 0 && length > 0 && length <= size,
                  {"the hop {} and the window's length {} do not suit frames of {}", {hop, length, size}});
  const Signal window =
      call.has("window") ? signal_of(call, "window") : Signal{full(builder, {length}, real(1, type)), {}};
  require_shape(window.real, {length}, "the window");
  const Expr before = (size - length) / 2;
  return {size, hop, each_part(window, [&](Tensor part) {
            return pad(cast(part, type), {before}, {size - length - before}, real(0, type));
          })};
}

Tensor centred(Tensor x, Expr margin, const std::string& mode) {
  const Exprs margins = with(Exprs(x.rank(), 0), x.rank() - 1, margin);
  if (mode == "constant") return pad_constant(x, {margins, margins}, real(0, x.dtype()));
  expect(mode == "reflect" || mode == "replicate" || mode == "circular", "there is no such padding");
  return pad_with_itself(x, {margins, margins},
                         mode == "reflect"     ? Border::reflect
                         : mode == "replicate" ? Border::replicate
                                               : Border::circular);
}

Value short_time_transform(const Call& call) {
  const Signal x = signal_of(call, "self");
  expect_rank(x.real, 1, 2, "the signal");
  expect(!call.flag("align_to_window"), "align_to_window is not supported");
  const bool window_is_wider = call.has("window") && signal_of(call, "window").real.dtype() == DType::f64;
  const Framing framing = framing_of(call, window_is_wider ? DType::f64 : x.real.dtype());
  const int last = x.real.rank() - 1;
  const Signal frames = product(each_part(x,
                                          [&](Tensor part) {
                                            if (call.flag("center"))
                                              part = centred(part, framing.size / 2, call.string("pad_mode"));
                                            return windows_along(cast(part, framing.window.real.dtype()),
                                                                 last, framing.size, framing.hop);
                                          }),
                                framing.window);
  const bool is_onesided = call.has("onesided") ? call.flag("onesided") : !frames.imaginary;
  const Signal spectrum =
      transformed(each_part(frames, [&](Tensor part) { return transpose(part, last, last + 1); }),
                  {{{last, framing.size}},
                   is_onesided ? Half::from_reals : Half::neither,
                   call.flag("normalized") ? Scaling::by_root : Scaling::none});
  const bool gives_complex =
      call.has("return_complex") ? call.flag("return_complex") : frames.imaginary.has_value();
  return gives_complex ? spectrum.value() : Value(paired(spectrum.parts()));
}

Value inverse_short_time_transform(const Call& call) {
  Builder& builder = call.builder();
  const Signal x = signal_of(call, "self");
  expect_rank(x.real, 2, 3, "the spectrum");
  const Framing framing = framing_of(call, x.real.dtype());
  expect(!framing.window.imaginary, "a complex window is not supported");
  const int axis = x.real.rank() - 2;
  const Expr bins = x.real.size(axis), count = x.real.size(-1);
  const bool is_onesided =
      call.has("onesided") ? call.flag("onesided") : builder.decide(bins != framing.size);
  expect(!is_onesided || !call.flag("return_complex"), "a one-sided spectrum has a real signal");
  builder.require(bins == (is_onesided ? framing.size / 2 + 1 : framing.size) && count > 0,
                  {"a spectrum of {} by {} does not suit frames of {}", {bins, count, framing.size}});
  const Signal frames = transformed(x, {{{axis, framing.size, Towards::samples}},
                                        call.flag("return_complex") ? Half::neither : Half::to_reals,
                                        call.flag("normalized") ? Scaling::by_root : Scaling::by_length});
  const Tensor window = framing.window.real;
  const Tensor all_weights =
      overlapped_frames(broadcast_to(window * window, {count, framing.size}), framing.hop);
  const Expr start = call.flag("center") ? framing.size / 2 : 0, total = all_weights.size(0);
  const Expr length = call.has("length") ? call.size("length") : total - 2 * start;
  const Expr covered = builder.simplify(min(length, total - start));
  const Tensor weights = slice(all_weights, 0, start, covered);
  builder.check(weights.shape(), [&](const Index& i) { return abs(weights.at(i)) >= 1e-11; }, {},
                {"the windows leave a sample without weight"});
  return each_part(frames,
                   [&](Tensor part) {
                     const Tensor sums =
                         overlapped_frames(transpose(part, axis, axis + 1) * window, framing.hop);
                     const Exprs none(sums.rank(), 0);
                     return pad(slice(sums, axis, start, covered) / weights, none,
                                with(none, axis, length - covered), real(0, sums.dtype()));
                   })
      .value();
}

}  // namespace

void add_fourier_transforms(Registry& registry) {
  const auto add = [&](std::string_view name, Towards towards, Half half) {
    for (const std::string_view form :
         {"(Tensor self, SymInt? n=None, int dim=-1", "2(Tensor self, SymInt[]? s=None, int[] dim=[-2, -1]",
          "n(Tensor self, SymInt[]? s=None, int[]? dim=None"}) {
      registry.add(fmt::format("fft_{}{}, str? norm=None) -> Tensor", name, form),
                   [=](const Call& call) { return named_transform(call, towards, half); });
    }
  };
  add("fft", Towards::frequencies, Half::neither);
  add("ifft", Towards::samples, Half::neither);
  add("rfft", Towards::frequencies, Half::from_reals);
  add("irfft", Towards::samples, Half::to_reals);
  add("hfft", Towards::frequencies, Half::to_reals);
  add("ihfft", Towards::samples, Half::from_reals);
  registry.add({"_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
                "_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
                "_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor"},
               decomposed_transform);
  for (const bool is_onesided : {false, true}) {
    add_alike(registry, {is_onesided ? "fft_rfftfreq" : "fft_fftfreq"},
              "int n, float d=1., *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? "
              "pin_memory=None",
              [=](const Call& call) { return frequencies(call, is_onesided); });
  }
  const std::string framing =
      "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, ";
  const std::string options = "bool normalized=False, bool? onesided=None, ";
  const std::string rest = options + "bool? return_complex=None, bool? align_to_window=None";
  add_alike(registry, {"stft"}, framing + rest, short_time_transform);
  add_alike(registry, {"stft.center"}, framing + "bool center=True, str pad_mode='reflect', " + rest,
            short_time_transform);
  add_alike(registry, {"istft"},
            framing + "bool center=True, " + options + "int? length=None, bool return_complex=False",
            inverse_short_time_transform);
}

}  // namespace ingot::aten
