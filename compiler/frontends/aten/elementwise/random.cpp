// Operators that draw random numbers. They follow eager's distributions, with other draws.
#include <numbers>

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/ordering/sorting.h"
#include "compiler/ops/quantisation/affine.h"
#include "compiler/ops/random/draws.h"
#include "compiler/ops/random/rejection.h"
#include "compiler/ops/tensors.h"

namespace ingot::aten {
namespace {

// `head` is the schema up to its keywords.
void add_draw(Registry& registry, Names heads, const Function& function) {
  for (const std::string_view head : heads) {
    registry.add(
        fmt::format("{}, *, Generator? generator=None, ScalarType? dtype=None, Layout? layout=None, "
                    "Device? device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
                    head),
        function);
  }
}

TensorType result_of(const Call& call, DType default_type = DType::f32) {
  return {call.has("size") ? call.sizes("size") : call.tensor("self").shape(),
          call.dtype_or("dtype", call.has("self") ? call.tensor("self").dtype() : default_type)};
}

TensorType float_result_of(const Call& call) {
  TensorType result = result_of(call);
  expect(is_float(result.dtype) && !is_float8(result.dtype), "it draws only floats of 16 bits or more");
  return result;
}

Expr number_or(const Call& call, std::string_view name, double otherwise) {
  return call.has(name) ? cast(call.scalar(name), DType::f64) : real(otherwise, DType::f64);
}

Value uniform(const Call& call) {
  const TensorType result = float_result_of(call);
  const Expr from = number_or(call, "from", 0), to = number_or(call, "to", 1);
  call.builder().require(from <= to, {"from is {} but must not be above {}", {from, to}});
  return elementwise(random_fractions(call.builder(), result.shape, result.dtype), [&](Expr fraction) {
    const Expr value =
        cast(fraction * cast(to - from, fraction.dtype()) + cast(from, fraction.dtype()), result.dtype);
    return select(value == cast(to, result.dtype), cast(from, result.dtype), value);
  });
}

Value normal(const Call& call) {
  Builder& builder = call.builder();
  const auto parameter = [&](std::string_view name, double otherwise) {
    return call.has(name) ? call.tensor(name) : full(builder, {}, real(otherwise, DType::f64));
  };
  const Tensor mean = parameter("mean", 0), spread = parameter("std", 1);
  const auto [shape, type] = call.has("size") || call.has("self")
                                 ? float_result_of(call)
                                 : TensorType{broadcast_shapes(builder, mean.shape(), spread.shape()),
                                              common_type({call["mean"], call["std"]}, Domain::floats)};
  builder.check(spread.shape(), [&](const Index& i) { return spread.at(i) >= 0; }, {},
                {"std must not be negative"});
  const Tensor normals = random_normals(builder, shape, type);
  return cast(normals * cast(spread, normals.dtype()) + cast(mean, normals.dtype()), type);
}

Value exponential(const Call& call) {
  const TensorType result = float_result_of(call);
  const Expr rate = number_or(call, "lambd", 1);
  call.builder().require(rate > 0, {"lambd is {} but must be positive", {rate}});
  return elementwise(random_exponentials(call.builder(), result.shape, result.dtype),
                     [&](Expr time) { return cast(time / cast(rate, time.dtype()), result.dtype); });
}

Value cauchy(const Call& call) {
  const TensorType result = float_result_of(call);
  const Expr median = number_or(call, "median", 0), spread = number_or(call, "sigma", 1);
  call.builder().require(spread > 0, {"sigma is {} but must be positive", {spread}});
  return elementwise(random_bits(call.builder(), result.shape), [&](Expr word) {
    return cast(median + spread * apply(Op::tan, {std::numbers::pi * (open_fraction_of(word) - 0.5)}),
                result.dtype);
  });
}

Value log_normal(const Call& call) {
  const TensorType result = float_result_of(call);
  const Expr mean = number_or(call, "mean", 1), spread = number_or(call, "std", 2);
  call.builder().require(spread > 0, {"std is {} but must be positive", {spread}});
  return elementwise(random_normals(call.builder(), result.shape, result.dtype), [&](Expr normal) {
    return cast(exp(normal * cast(spread, normal.dtype()) + cast(mean, normal.dtype())), result.dtype);
  });
}

Value geometric(const Call& call) {
  const TensorType result = result_of(call);
  const Expr chance = number_or(call, "p", 0);
  call.builder().require(chance > 0 && chance < 1, {"p is {} but must be between 0 and 1", {chance}});
  return elementwise(random_bits(call.builder(), result.shape), [&](Expr word) {
    return cast(apply(Op::ceil, {log(open_fraction_of(word)) / log1p(-chance)}), result.dtype);
  });
}

Tensor parameter_of(const Call& call, std::string_view name) {
  return cast(float_tensor(call, name), DType::f64);
}

// As in eager, a draw is never below the smallest normal number.
Value gamma(const Call& call) {
  const DType type = call.tensor("self").dtype();
  return elementwise(random_log_gammas(parameter_of(call, "self")),
                     [&](Expr logarithm) { return cast(max(exp(logarithm), smallest_normal(type)), type); });
}

Value dirichlet(const Call& call) {
  const DType type = call.tensor("self").dtype();
  expect_rank(call.tensor("self"), 1, any_rank, "the concentrations");
  const Tensor logarithms = random_log_gammas(parameter_of(call, "self"));
  const Expr below_one = apply(Op::nextafter, {real(1, compute_type(type)), real(0, compute_type(type))});
  return elementwise(softmax(logarithms, logarithms.rank() - 1), [&](Expr share) {
    return cast(clamp(share, real(smallest_normal(type), DType::f64), cast(below_one, DType::f64)), type);
  });
}

Value poisson(const Call& call) {
  const Tensor rates = parameter_of(call, "self");
  call.builder().check(rates.shape(), [&](const Index& i) { return rates.at(i) >= 0; }, {},
                       {"a rate must not be negative"});
  return cast(random_poissons(rates), call.tensor("self").dtype());
}

Value binomial(const Call& call) {
  const Tensor trials = elementwise(parameter_of(call, "count"), [](Expr count) { return relu(count); });
  const Tensor chances =
      elementwise(parameter_of(call, "prob"), [](Expr chance) { return min(relu(chance), 1); });
  const Shape shape = broadcast_shapes(call.builder(), trials.shape(), chances.shape());
  return cast(random_binomials(broadcast_to(trials, shape), broadcast_to(chances, shape)),
              call.tensor("count").dtype());
}

Value bernoulli(const Call& call) {
  const TensorType result = result_of(call);
  const Tensor chance = widen(call.tensor(call.has("p") ? "p" : "self"));
  expect(is_float(chance.dtype()), "the probabilities must be floats");
  call.builder().check(chance.shape(), [&](const Index& i) { return chance.at(i) >= 0 && chance.at(i) <= 1; },
                       {}, {"a probability must be between 0 and 1"});
  return elementwise(random_fractions(call.builder(), result.shape, chance.dtype()),
                     broadcast_to(chance, result.shape),
                     [&](Expr fraction, Expr limit) { return cast(fraction < limit, result.dtype); });
}

// The remainder favours low numbers by at most the range over 2^64.
Value integers(const Call& call) {
  const TensorType result = result_of(call, DType::i64);
  const Expr low = call.has("low") ? call.size("low") : Expr(0), high = call.size("high");
  call.builder().require(low < high, {"low is {} but must be below {}", {low, high}});
  return elementwise(random_bits(call.builder(), result.shape), [&](Expr word) {
    const Expr first = cast(cast(low, DType::i64), DType::u64),
               end = cast(cast(high, DType::i64), DType::u64);
    return cast(cast(word % (end - first) + first, DType::i64), result.dtype);
  });
}

Value permutation(const Call& call) {
  const Tensor keys = cast(random_bits(call.builder(), {call.size("n")}), DType::i64);
  return cast(sorted(keys, 0, Direction::ascending)[1], call.dtype_or("dtype", DType::i64));
}

Value multinomial(const Call& call) {
  const Tensor weights = float_tensor(call, "self");
  expect_rank(weights, 1, 2, "the probabilities");
  return draw_positions(weights, call.size("num_samples"),
                        call.flag("replacement") ? Replacement::with : Replacement::without);
}

}  // namespace

void add_random_numbers(Registry& registry) {
  add_draw(registry,
           {"rand(SymInt[] size", "rand_like(Tensor self", "uniform(Tensor self, float from=0, float to=1"},
           uniform);
  add_draw(registry,
           {"randn(SymInt[] size", "randn_like(Tensor self", "normal(Tensor self, float mean=0, float std=1",
            "normal_functional(Tensor self, float mean=0, float std=1",
            "normal.Tensor_float(Tensor mean, float std=1", "normal.float_Tensor(float mean, Tensor std",
            "normal.Tensor_Tensor(Tensor mean, Tensor std",
            "normal.float_float(float mean, float std, SymInt[] size"},
           normal);
  add_draw(registry, {"exponential(Tensor self, float lambd=1"}, exponential);
  add_draw(registry, {"cauchy(Tensor self, float median=0, float sigma=1"}, cauchy);
  add_draw(registry, {"log_normal(Tensor self, float mean=1, float std=2"}, log_normal);
  add_draw(registry, {"geometric(Tensor self, float p"}, geometric);
  registry.add("_standard_gamma(Tensor self, Generator? generator=None) -> Tensor", gamma);
  registry.add("_sample_dirichlet(Tensor self, Generator? generator=None) -> Tensor", dirichlet);
  registry.add("poisson(Tensor self, Generator? generator=None) -> Tensor", poisson);
  registry.add("binomial(Tensor count, Tensor prob, Generator? generator=None) -> Tensor", binomial);
  add_draw(registry,
           {"bernoulli(Tensor self", "bernoulli.p(Tensor self, float p",
            "bernoulli.float(Tensor self, float p=0.5", "bernoulli.Tensor(Tensor self, Tensor p"},
           bernoulli);
  add_draw(registry,
           {"randint(SymInt high, SymInt[] size", "randint.low(SymInt low, SymInt high, SymInt[] size",
            "randint_like(Tensor self, SymInt high",
            "randint_like.low_dtype(Tensor self, SymInt low, SymInt high"},
           integers);
  add_draw(registry, {"randperm(SymInt n"}, permutation);
  add_draw(registry, {"multinomial(Tensor self, SymInt num_samples, bool replacement=False"}, multinomial);
}

}  // namespace ingot::aten
