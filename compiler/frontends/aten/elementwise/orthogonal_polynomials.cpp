// The classical orthogonal polynomials, by their three-term recurrences.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/counted_loop.h"

namespace ingot::aten {
namespace {

// The polynomial of degree 0 is 1.
struct Recurrence {
  Unary first;
  std::function<Expr(Expr x, Expr degree, Expr current, Expr previous)> next;
};

// The work grows with the degree, so that an absurd one must not start.
constexpr int64_t highest_degree = 1'000'000;

Tensor evaluate(const Call& call, const Recurrence& recurrence) {
  Builder& builder = call.builder();
  const DType type = common_type({call["x"], call["n"]}, Domain::to_float);
  const Tensor x = as_tensor(builder, call["x"], compute_type(type));
  const Tensor degrees = elementwise(as_tensor(builder, call["n"], x.dtype()), trunc);
  builder.check(degrees.shape(), [&](const Index& i) { return degrees.at(i) <= highest_degree; }, {},
                {"a polynomial's degree must be a number up to {}", {highest_degree}});
  const Tensor steps = elementwise(
      degrees, [](Expr n) { return cast(choose(n > 1 && n <= highest_degree, n - 1, 0), DType::i64); });
  const Tensor most =
      elementwise(reduce(Reducer::max, steps, axis_range(0, steps.rank()), KeepDim::no), relu);
  const Tensors start{elementwise(x, degrees,
                                  [&](Expr v, Expr n) {
                                    return choose(n < 1, cast(n == 0, v.dtype()), recurrence.first(v));
                                  }),
                      elementwise(x, degrees, [](Expr v, Expr) { return real(1, v.dtype()); })};
  const auto advance = [&](Expr step, const Tensors& last) {
    const Expr degree = cast(step + 1, x.dtype());
    const Tensor next = elementwise({x, degrees, last[0], last[1]}, [&](const Exprs& v) {
      return choose(degree < v[1], recurrence.next(v[0], degree, v[2], v[3]), v[2]);
    });
    return Tensors{next, last[0]};
  };
  return cast(repeat_steps(builder.item(most, "degree", {.low = 0}), start, advance)[0], type);
}

void add_family(Registry& registry, std::string_view name, const Recurrence& recurrence) {
  for (const std::string_view overload : {"", ".x_scalar", ".n_scalar"}) {
    registry.add(fmt::format("special_{}{}(Tensor x, Tensor n) -> Tensor", name, overload),
                 [=](const Call& call) { return evaluate(call, recurrence); });
  }
}

// The four kinds differ only in degree 1. The shifted ones take [0, 1] to [-1, 1].
void add_chebyshev(Registry& registry, char kind, const Unary& first) {
  const auto next = [](Expr x, Expr, Expr current, Expr previous) { return (2 * x * current) - previous; };
  add_family(registry, fmt::format("chebyshev_polynomial_{}", kind), {first, next});
  add_family(
      registry, fmt::format("shifted_chebyshev_polynomial_{}", kind),
      {[=](Expr x) { return first((2 * x) - 1); },
       [=](Expr x, Expr k, Expr current, Expr previous) { return next((2 * x) - 1, k, current, previous); }});
}

}  // namespace

void add_orthogonal_polynomials(Registry& registry) {
  add_chebyshev(registry, 't', std::identity());
  add_chebyshev(registry, 'u', [](Expr x) { return 2 * x; });
  add_chebyshev(registry, 'v', [](Expr x) { return (2 * x) - 1; });
  add_chebyshev(registry, 'w', [](Expr x) { return (2 * x) + 1; });
  add_family(
      registry, "hermite_polynomial_h",
      {[](Expr x) { return 2 * x; },
       [](Expr x, Expr k, Expr current, Expr previous) { return (2 * x * current) - (2 * k * previous); }});
  add_family(registry, "hermite_polynomial_he",
             {std::identity(),
              [](Expr x, Expr k, Expr current, Expr previous) { return (x * current) - (k * previous); }});
  add_family(registry, "laguerre_polynomial_l",
             {[](Expr x) { return 1 - x; },
              [](Expr x, Expr k, Expr current, Expr previous) {
                return ((((2 * k) + (1 - x)) * current) - (k * previous)) / (k + 1);
              }});
  add_family(registry, "legendre_polynomial_p",
             {std::identity(), [](Expr x, Expr k, Expr current, Expr previous) {
                return ((((2 * k) + 1) * x * current) - (k * previous)) / (k + 1);
              }});
}

}  // namespace ingot::aten
