// Tensors made from numbers: constants, ranges and windows.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/shapes/ranges.h"

namespace ingot::aten {
namespace {

// Registers a function whose schema ends in the usual keywords. `head` stops before them.
void add_factory(Registry& registry, std::string_view head, const Function& function) {
  registry.add(fmt::format("{}, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
                           "bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
                           head),
               [function](const Call& call) {
                 expect(!call.has("layout") || call.string("layout") == "strided",
                        "sparse tensors are not supported");
                 return function(call);
               });
}

Expr as_double(Expr number) { return cast(number, DType::f64); }

// `value` in the shape and type that the call names, or else in those of `self`.
Tensor filled(const Call& call, Expr value, DType default_type = DType::f32) {
  const DType type = call.dtype_or("dtype", call.has("self") ? call.tensor("self").dtype() : default_type);
  const Shape shape = call.has("size") ? call.sizes("size") : call.tensor("self").shape();
  return full(call.builder(), shape, cast(value, type));
}

void add_constants(Registry& registry) {
  // Uninitialised tensors are zeros, so that results never depend on earlier calls.
  for (const char* head :
       {"zeros(SymInt[] size", "zeros_like(Tensor self", "new_zeros(Tensor self, SymInt[] size",
        "_efficientzerotensor(SymInt[] size", "empty.memory_format(SymInt[] size", "empty_like(Tensor self",
        "new_empty(Tensor self, SymInt[] size", "empty_strided(SymInt[] size, SymInt[] stride",
        "empty_permuted(SymInt[] size, int[] physical_layout",
        "new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride"}) {
    add_factory(registry, head, [](const Call& call) { return filled(call, 0); });
  }
  for (const char* head :
       {"ones(SymInt[] size", "ones_like(Tensor self", "new_ones(Tensor self, SymInt[] size"}) {
    add_factory(registry, head, [](const Call& call) { return filled(call, 1); });
  }
  for (const char* head :
       {"full(SymInt[] size, Scalar fill_value", "full_like(Tensor self, Scalar fill_value",
        "new_full(Tensor self, SymInt[] size, Scalar fill_value"}) {
    add_factory(registry, head, [](const Call& call) {
      return filled(call, call.scalar("fill_value"), result_type({call["fill_value"]}));
    });
  }
  add_factory(registry, "scalar_tensor(Scalar s", [](const Call& call) {
    return full(call.builder(), {}, cast(call.scalar("s"), call.dtype_or("dtype", DType::f32)));
  });
  for (const char* head : {"eye(SymInt n", "eye.m(SymInt n, SymInt m"}) {
    add_factory(registry, head, [](const Call& call) {
      const DType type = call.dtype_or("dtype", DType::f32);
      return call.builder().map({call.size("n"), call.size(call.has("m") ? "m" : "n")},
                                [&](const Index& i) { return cast(i[0] == i[1], type); });
    });
  }
}

Progression progression_of(const Call& call, DType type) {
  const auto number = [&](std::string_view name, Expr otherwise) {
    return cast(call.has(name) ? call.scalar(name) : otherwise, type);
  };
  return {number("start", 0), number("end", 0), number("step", 1)};
}

bool has_float_bound(const Call& call) {
  const auto is_fractional = [&](const char* name) {
    return call.has(name) && is_float(call.scalar(name).dtype());
  };
  return is_fractional("start") || is_fractional("end") || is_fractional("step");
}

Tensor arange(const Call& call) {
  const DType type = call.dtype_or("dtype", has_float_bound(call) ? DType::f32 : DType::i64);
  // For an int64 result alone, eager truncates the bounds before it counts.
  const bool is_fractional = has_float_bound(call) && type != DType::i64;
  return half_open_range(call.builder(), progression_of(call, is_fractional ? DType::f64 : DType::index),
                         type);
}

Tensor range_to_end(const Call& call) {
  return closed_range(call.builder(), progression_of(call, DType::f64), call.dtype_or("dtype", DType::f32));
}

// linspace, and logspace where the call has a base.
Tensor spaced(const Call& call) {
  const DType type = call.dtype_or("dtype", DType::f32);
  const bool is_logarithmic = call.has("base");
  const DType wide = is_float(type) && !is_logarithmic ? compute_type(type) : DType::f64;
  const auto bound = [&](std::string_view name) {
    const Expr value = call[name].as<Tensor>() ? only_element(call.tensor(name)) : call.scalar(name);
    return cast(cast(value, type), wide);
  };
  const Expr start = bound("start");
  const Expr end = bound("end");
  const Expr steps = call.size("steps");
  return call.builder().map({steps}, [&](const Index& i) {
    const Expr value = evenly_spaced(start, end, steps, i[0]);
    return cast(is_logarithmic ? pow(as_double(call.scalar("base")), value) : value, type);
  });
}

void add_ranges(Registry& registry) {
  add_factory(registry, "arange(Scalar end", arange);
  add_factory(registry, "arange.start(Scalar start, Scalar end", arange);
  add_factory(registry, "arange.start_step(Scalar start, Scalar end, Scalar step=1", arange);
  add_factory(registry, "range(Scalar start, Scalar end", range_to_end);
  add_factory(registry, "range.step(Scalar start, Scalar end, Scalar step=1", range_to_end);
  for (const char* bounds :
       {"(Scalar start, Scalar end", ".Tensor_Tensor(Tensor start, Tensor end",
        ".Tensor_Scalar(Tensor start, Scalar end", ".Scalar_Tensor(Scalar start, Tensor end"}) {
    add_factory(registry, fmt::format("linspace{}, int steps", bounds), spaced);
    add_factory(registry, fmt::format("logspace{}, int steps, float base=10.0", bounds), spaced);
  }
  registry.add("_dim_arange(Tensor like, int dim) -> Tensor", [](const Call& call) {
    const Tensor like = with_rank(call.tensor("like"), 1);
    return iota(call.builder(), like.size(call.axis("dim", like.rank())));
  });
  registry.add(
      "prims::iota(SymInt length, *, SymInt start, SymInt step, ScalarType dtype, Device device, "
      "bool requires_grad) -> Tensor",
      [](const Call& call) {
        return call.builder().map({call.size("length")}, [&](const Index& i) {
          return cast(call.size("start") + call.size("step") * i[0], call.dtype("dtype"));
        });
      });
}

// The number of (row, column) with column - row <= offset.
Expr lower_triangle_size(Expr rows, Expr columns, Expr offset) {
  // The sum of clamp(k, 0, columns) over all k up to `last`.
  const auto ramp = [&](Expr last) {
    const Expr rising = clamp(last, 0, columns);
    return rising * (rising + 1) / 2 + max(last - columns, 0) * columns;
  };
  return ramp(rows + offset) - ramp(offset);
}

Tensor triangle_indices(const Call& call, bool is_lower) {
  Builder& builder = call.builder();
  const Expr rows = call.size("row");
  const Expr columns = call.size("col");
  const Expr offset = call.size("offset");
  const DType type = call.dtype_or("dtype", DType::i64);
  const auto first = [&](Expr row) { return is_lower ? Expr(0) : clamp(row + offset, 0, columns); };
  const auto count_above = [&](Expr row) {
    return is_lower ? lower_triangle_size(row, columns, offset)
                    : row * columns - lower_triangle_size(row, columns, offset - 1);
  };
  const Tensor result = zeros(builder, {2, builder.simplify(count_above(rows))}, type);
  return builder.scatter(result, {2, rows, columns}, {.is_unique = true}, [&](const Index& i) {
    return Write{.index = {i[0], count_above(i[1]) + i[2] - first(i[1])},
                 .value = cast(select(i[0] == 0, i[1], i[2]), type),
                 .mask = is_lower ? i[2] - i[1] <= offset : i[2] - i[1] >= offset};
  });
}

// A window's values in float64, from positions that run from 0 to 1.
using WindowShape = std::function<Tensor(const Call&, Tensor phase)>;

void add_window(Registry& registry, std::string_view head, const WindowShape& shape) {
  add_factory(registry, head, [shape](const Call& call) {
    const bool is_periodic = !call.has("periodic") || call.flag("periodic");
    return window_function(call.builder(), call.size("window_length"), is_periodic,
                           call.dtype_or("dtype", DType::f32),
                           [&](Tensor phase) { return shape(call, phase); });
  });
}

double real_or(const Call& call, std::string_view name, double otherwise) {
  return call.has(name) ? call.real(name) : otherwise;
}

Tensor kaiser(const Call& call, Tensor phase) {
  const auto bessel = [&](Tensor x) {
    const std::optional<Operator> i0 = registry().find("i0.default");
    if (!i0) INGOT_UNREACHABLE();
    return *i0->function(Call(call.builder(), {{"self", x}})).as<Tensor>();
  };
  const Tensor beta = full(call.builder(), {}, real(real_or(call, "beta", 12), DType::f64));
  const Tensor arc = elementwise(phase, [](Expr turn) { return sqrt(max(4 * turn * (1 - turn), 0)); });
  return bessel(beta * arc) / bessel(beta);
}

void add_windows(Registry& registry) {
  const WindowShape hamming = [](const Call& call, Tensor phase) {
    return cosine_sum(phase, real_or(call, "alpha", 0.54), real_or(call, "beta", 0.46));
  };
  const std::pair<const char*, WindowShape> windows[] = {
      {"hann", [](const Call&, Tensor phase) { return cosine_sum(phase, 0.5, 0.5); }},
      {"blackman", [](const Call&, Tensor phase) { return cosine_sum(phase, 0.42, 0.5, 0.08); }},
      {"bartlett",
       [](const Call&, Tensor phase) {
         return elementwise(phase, [](Expr t) { return 1 - abs(2 * t - 1); });
       }},
      {"hamming", hamming},
      {"kaiser", kaiser}};
  for (const auto& [name, shape] : windows) {
    add_window(registry, fmt::format("{}_window(int window_length", name), shape);
    add_window(registry, fmt::format("{}_window.periodic(int window_length, bool periodic", name), shape);
  }
  add_window(registry, "hamming_window.periodic_alpha(int window_length, bool periodic, float alpha",
             hamming);
  add_window(registry,
             "hamming_window.periodic_alpha_beta(int window_length, bool periodic, float alpha, float beta",
             hamming);
  add_window(registry, "kaiser_window.beta(int window_length, bool periodic, float beta", kaiser);
}

}  // namespace

void add_creation(Registry& registry) {
  add_constants(registry);
  add_ranges(registry);
  add_windows(registry);
  add_factory(registry, "tril_indices(int row, int col, int offset=0",
              [](const Call& call) { return triangle_indices(call, true); });
  add_factory(registry, "triu_indices(int row, int col, int offset=0",
              [](const Call& call) { return triangle_indices(call, false); });
}

}  // namespace ingot::aten
