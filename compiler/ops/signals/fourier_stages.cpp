// Stockham's algorithm, with each stage's butterflies as one matrix product: the rows are the two parts of a
// digit of the position, and the columns are the other digits and then the batch. A length with a large prime
// factor becomes a convolution, by Bluestein's method.
#include "compiler/ops/signals/fourier_stages.h"

#include <algorithm>

#include "compiler/ops/counted_loop.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

constexpr int64_t usual_radix = 32, largest_radix = 64, largest_prime_radix = 128;
constexpr int loop_radix_bits = 4, loop_radix = 1 << loop_radix_bits, most_loop_stages = 9;

std::vector<int64_t> radices_of(int64_t length) {
  return length <= largest_radix ? std::vector{length}
                                 : even_radices(length, usual_radix, largest_prime_radix);
}

// A length as `rest` times `stages` factors of `loop_radix`, rounded up to that form.
struct Plan {
  Expr stages, rest, length;
};

Expr named(Builder& builder, Expr size, const char* name, Interval range = {.low = 1}) {
  size = builder.simplify(size);
  return size.is_constant() ? size : builder.bind(size, name, range);
}

Plan plan_for(Builder& builder, Expr least) {
  Expr stages = 0, span = 1;
  for (int64_t stage = 1, reach = 1; stage <= most_loop_stages; ++stage, reach *= loop_radix) {
    stages = select(least > usual_radix * reach, Expr(stage), stages);
    span = select(least > usual_radix * reach, Expr(reach * loop_radix), span);
  }
  span = named(builder, span, "fourier_span");
  const Expr rest = named(builder, ceil_div(least, span), "fourier_radix");
  return {named(builder, stages, "fourier_stages", {0, most_loop_stages}), rest,
          named(builder, rest * span, "fourier_length")};
}

Tensor resized(Tensor planes, Expr parts, Expr length) {
  return pad(planes, {0, 0, 0}, {parts - planes.size(0), length - planes.size(1), 0},
             real(0, planes.dtype()));
}

class Transformer {
 public:
  Transformer(Builder& builder, DType type, Towards towards)
      : builder_(builder), type_(type), towards_(towards) {}

  Tensor transformed(Tensor planes, const Wanted& wanted) const {
    const Expr length = planes.size(1);
    if (const auto fixed = length.as_int()) {
      const std::vector<int64_t> radices = radices_of(*fixed);
      return radices.empty() ? by_convolution(planes, wanted) : in_fixed_stages(planes, radices, wanted);
    }
    if (builder_.proves(length <= largest_radix)) return last_stage(planes, length, 1, wanted);
    const Plan plan = plan_for(builder_, length);
    const auto directly = [&] {
      const Tensor all = in_loop(resized(planes, 2, plan.length), plan);
      return Tensors{resized(all, wanted.parts, wanted.count)};
    };
    return builder_.cond(plan.length == length, directly,
                         [&] { return Tensors{by_convolution(planes, wanted)}; })[0];
  }

 private:
  ComplexExpr root(Expr steps, Expr circle) const {
    return root_of_unity(sign_of(towards_) * steps, circle, type_);
  }

  // [parts * results, columns], from `x` as [its parts * radix, columns].
  Tensor butterflies(Tensor x, Expr radix, Expr columns, const Wanted& wanted) const {
    const Expr rows = x.size(0) * radix;
    const Tensor waves =
        stored(builder_.map({wanted.parts, wanted.count, x.size(0), radix}, [&](const Index& i) {
          const ComplexExpr wave = root(i[1] * i[3], radix);
          return select(i[0] == i[2], wave.real, select(i[0] == 1, wave.imaginary, -wave.imaginary));
        }));
    return matmul(reshape(waves, {wanted.parts * wanted.count, rows}), reshape(stored(x), {rows, columns}));
  }

  // `x` holds `width` interleaved sequences of `radix * rest` elements. The result holds `radix` times as
  // many.
  Tensor stage(Tensor x, Expr radix, Expr rest, Expr width) const {
    const Tensor sums = reshape(butterflies(x, radix, rest * width, {radix}), {2, radix, rest, width});
    const ComplexParts turns =
        complex_map(builder_, {rest, radix}, [&](const Index& i) { return root(i[0] * i[1], radix * rest); });
    const Tensor cosines = stored(turns.real), sines = stored(turns.imaginary);
    return stored(builder_.map({2, rest, radix, width}, [&](const Index& i) {
      const Expr sine = sines.at({i[1], i[2]});
      return fma(sums.at({i[0], i[2], i[1], i[3]}), cosines.at({i[1], i[2]}),
                 sums.at({1 - i[0], i[2], i[1], i[3]}) * select(i[0] == 0, -sine, sine));
    }));
  }

  // `done` is the product of the earlier radices.
  Tensor last_stage(Tensor planes, Expr radix, Expr done, const Wanted& wanted) const {
    const Expr batch = planes.size(2), digits = builder_.simplify(ceil_div(wanted.count, done));
    const Tensor sums = butterflies(planes, radix, done * batch, {digits, wanted.parts});
    return slice(reshape(sums, {wanted.parts, digits * done, batch}), 1, 0, wanted.count);
  }

  Tensor in_fixed_stages(Tensor planes, const std::vector<int64_t>& radices, const Wanted& wanted) const {
    const Expr length = planes.size(1), batch = planes.size(2);
    int64_t done = 1;
    for (const int64_t radix : std::span(radices).first(radices.size() - 1)) {
      planes = reshape(stage(planes, radix, length / (done * radix), done * batch), {2, length, batch});
      done *= radix;
    }
    return last_stage(planes, radices.back(), done, wanted);
  }

  Tensor in_loop(Tensor planes, const Plan& plan) const {
    if (const auto fixed = plan.length.as_int()) return in_fixed_stages(planes, radices_of(*fixed), {*fixed});
    const auto step = [&](Expr number, const Tensors& state) {
      const Expr bits = cast(min(number, most_loop_stages) * loop_radix_bits, DType::i64);
      const Expr done =
          named(builder_, cast(apply(Op::shift_left, {integer(1, DType::i64), bits}), DType::index),
                "fourier_done");
      const Expr rest = named(builder_, plan.length / (done * loop_radix), "fourier_rest");
      return Tensors{reshape(stage(state[0], loop_radix, rest, done * planes.size(2)), planes.shape())};
    };
    const Tensor staged = repeat_steps(plan.stages, {planes}, step)[0];
    const Expr columns = named(builder_, plan.length / plan.rest, "fourier_done") * planes.size(2);
    return reshape(butterflies(staged, plan.rest, columns, {plan.rest}), planes.shape());
  }

  Tensor by_convolution(Tensor planes, const Wanted& wanted) const {
    const Plan plan = plan_for(builder_, 2 * planes.size(1) - 1);
    return transform_by_convolution(planes, towards_, wanted, plan.length,
                                    [&](Tensor padded, Towards towards) {
                                      return Transformer(builder_, type_, towards).in_loop(padded, plan);
                                    });
  }

  Builder& builder_;
  DType type_;
  Towards towards_;
};

}  // namespace

std::vector<int64_t> even_radices(int64_t length, int64_t usual, int64_t largest_prime) {
  std::vector<int64_t> primes;
  int64_t rest = length;
  for (int64_t prime = 2; prime <= largest_prime; ++prime) {
    for (; rest % prime == 0; rest /= prime) primes.insert(primes.begin(), prime);
  }
  if (rest > 1) return {};
  for (size_t count = 1;; ++count) {
    std::vector<int64_t> radices(count, 1);
    for (const int64_t prime : primes) *std::ranges::min_element(radices) *= prime;
    std::ranges::sort(radices, std::greater());
    const auto suits = [&](int64_t radix) { return radix <= usual || std::ranges::count(primes, radix) > 0; };
    if (std::ranges::all_of(radices, suits)) return radices;
  }
}

Tensor transform_by_products(Tensor planes, Towards towards, const Wanted& wanted) {
  return Transformer(planes.builder(), planes.dtype(), towards).transformed(planes, wanted);
}

// j * k = (j^2 + k^2 - (k - j)^2) / 2
Tensor transform_by_convolution(Tensor planes, Towards towards, const Wanted& wanted, Expr padded,
                                const WholeTransform& whole) {
  const Expr length = planes.size(1);
  const DType type = planes.dtype();
  const auto stacked = [&](const Shape& shape, const std::function<ComplexExpr(const Index&)>& element) {
    const ComplexParts parts = complex_map(planes.builder(), inserted(shape, 0, 1),
                                           [&](const Index& i) { return element(without(i, 0)); });
    return concatenate({parts.real, parts.imaginary}, 0);
  };
  const auto at = [](Tensor x, const Index& i) {
    return ComplexExpr{x.at(inserted(i, 0, 0)),
                       x.size(0).is(1) ? real(0, x.dtype()) : x.at(inserted(i, 0, 1))};
  };
  const Tensor chirp = stored(stacked({length}, [&](const Index& i) {
    return root_of_unity(sign_of(towards) * (i[0] * i[0] % (2 * length)), 2 * length, type);
  }));
  const Tensor filter = stacked({padded, 1}, [&](const Index& i) {
    const Expr distance = min(i[0], padded - i[0]);
    const ComplexExpr wave = at(chirp, {min(distance, length - 1)});
    const Expr scale = choose(distance < length, cast(1 / cast(padded, DType::f64), type), 0);
    return ComplexExpr{wave.real * scale, -wave.imaginary * scale};
  });
  const Tensor turned =
      stacked({length, planes.size(2)}, [&](const Index& i) { return at(planes, i) * at(chirp, {i[0]}); });
  const Tensor spectrum = whole(resized(turned, 2, padded), towards), response = whole(filter, towards);
  const Tensor filtered = stacked({padded, planes.size(2)},
                                  [&](const Index& i) { return at(spectrum, i) * at(response, {i[0], 0}); });
  const Tensor sums = whole(filtered, towards == Towards::samples ? Towards::frequencies : Towards::samples);
  const Tensor results = stacked({wanted.count, planes.size(2)}, [&](const Index& i) {
    return at(sums, {min(i[0], padded - 1), i[1]}) * at(chirp, {i[0]});
  });
  return slice(results, 0, 0, wanted.parts);
}

Expr smooth_length(Builder& builder, Expr least) { return plan_for(builder, least).length; }

}  // namespace ingot
