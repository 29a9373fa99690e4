#include "compiler/ops/random/rejection.h"

#include <numbers>

#include "compiler/ops/formulas.h"
#include "compiler/ops/random/draws.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Below this mean, counts are drawn by inversion. They then pass `most_steps` less than once in 2^53.
constexpr double least_mean = 10;
constexpr int most_steps = 46;

struct Proposal {
  Expr value, is_rejected;  // Parameters that are NaN must not reject.
};

// Each round has a word of its own. Elements that hold NaN in `known` take their first accepted proposal.
Tensor first_accepted(Tensor known, const std::function<Proposal(const Index&, Expr word)>& propose) {
  enum Carried : uint8_t { values, is_open, words };
  Builder& builder = known.builder();
  const auto has_open = [&](Expr /*turn*/, const Tensors& state) {
    return builder.item(reduce(Reducer::max, state[is_open], identity_order(known.rank()), KeepDim::no),
                        "is_open");
  };
  const auto try_again = [&](Expr /*turn*/, const Tensors& state) {
    const auto proposal = [&](const Index& i) { return propose(i, stream_at(state[words].at(i), 0)); };
    return Tensors{
        builder.map(known.shape(),
                    [&](const Index& i) {
                      return select(state[is_open].at(i), proposal(i).value, state[values].at(i));
                    }),
        builder.map(known.shape(),
                    [&](const Index& i) { return state[is_open].at(i) && proposal(i).is_rejected; }),
        elementwise(state[words], [](Expr word) { return stream_at(word, 1); })};
  };
  const Tensor opens = elementwise(known, [](Expr value) { return is_nan(value); });
  return builder.loop({known, opens, random_bits(builder, known.shape())}, has_open, try_again)[values];
}

Expr unknown() { return real(std::numeric_limits<double>::quiet_NaN(), DType::f64); }

// Stirling's series, six steps further up, with an error below 1e-10. Unlike lgamma, it is vector code.
Expr log_factorial(Expr count) {
  const Expr high = count + 7, outer = (count + 1) * (count + 6);
  const Expr tail = polynomial(1 / square(high), {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680}) / high;
  return (high - 0.5) * log(high) - high - log(outer * (outer + 4) * (outer + 6)) + tail +
         0.5 * std::log(2 * std::numbers::pi);
}

// `ratio(k)` is the chance of k over that of k - 1.
Expr count_by_inversion(Expr word, Expr chance_of_none, const std::function<Expr(double)>& ratio) {
  Expr rest = open_fraction_of(word), chance = chance_of_none, count = real(0, DType::f64);
  for (int step = 1; step <= most_steps; ++step) {
    rest = rest - chance;
    count = count + cast(rest > 0, DType::f64);
    chance = chance * ratio(step);
  }
  return count;
}

// Hoermann's transformed rejection, whose a and b are `tail` and `width`.
struct Hat {
  Expr centre, tail, width, scale, highest;
  Expr sure_height;  // Most proposals are below it, so the loop ends even where the density has lost its
                     // digits.

  Proposal propose(Expr word, const std::function<Expr(Expr count)>& log_density) const {
    const Expr offset = open_fraction_of(word) - 0.5, margin = 0.5 - abs(offset);
    const Expr count = floor((2 * tail / margin + width) * offset + centre);
    const Expr height = open_fraction_of(stream_at(word, 0));
    const Expr is_above = log(height * scale / (tail / square(margin) + width)) > log_density(count);
    return {count, count < 0 || count > highest || (is_above && (margin < 0.07 || height > sure_height))};
  }
};

}  // namespace

// Marsaglia and Tsang's method. A concentration below 1 is raised by 1, which a further factor makes up for.
Tensor random_log_gammas(Tensor concentrations) {
  Builder& builder = concentrations.builder();
  const Tensor raised = first_accepted(full(builder, concentrations.shape(), unknown()), [&](const Index& i,
                                                                                             Expr word) {
    const Expr given = concentrations.at(i), mode = choose(given < 1, given + 1, given) - 1.0 / 3;
    const Expr normal = normal_of(word, DType::f64), step = normal / sqrt(9 * mode),
               log_cube = 3 * log1p(step);
    const Expr bound = square(normal) / 2 + mode * (log_cube - step * (3 + step * (3 + step)));
    return Proposal{log(mode) + log_cube, step <= -1 || log(open_fraction_of(stream_at(word, 1))) > bound};
  });
  return elementwise({raised, concentrations, random_bits(builder, raised.shape())}, [](const Exprs& v) {
    return v[0] + choose(v[1] < 1, log(open_fraction_of(v[2])) / v[1], 0);
  });
}

Tensor random_poissons(Tensor rates) {
  const Tensor small =
      elementwise(rates, random_bits(rates.builder(), rates.shape()), [](Expr rate, Expr word) {
        const Expr count = count_by_inversion(word, exp(-rate), [&](double k) { return rate * (1 / k); });
        return select(rate < least_mean, count, unknown());
      });
  return first_accepted(small, [&](const Index& i, Expr word) {
    const Expr rate = rates.at(i), width = 0.931 + 2.53 * sqrt(rate);
    const Hat hat{rate + 0.43, 0.02483 * width - 0.059,      width, 1.1239 + 1.1328 / (width - 3.4),
                  unknown(),   0.9277 - 3.6224 / (width - 2)};
    return hat.propose(word, [&](Expr count) { return count * log(rate) - rate - log_factorial(count); });
  });
}

// It counts the rarer outcome.
Tensor random_binomials(Tensor trials, Tensor chances) {
  const Tensor rare = elementwise(chances, [](Expr chance) { return min(chance, 1 - chance); });
  const Tensor small =
      elementwise({trials, rare, random_bits(trials.builder(), trials.shape())}, [](const Exprs& v) {
        const Expr odds = v[1] / (1 - v[1]);
        const Expr count = count_by_inversion(
            v[2], exp(v[0] * log1p(-v[1])), [&](double k) { return relu(v[0] - (k - 1)) * odds * (1 / k); });
        return select(v[0] * v[1] < least_mean, min(count, floor(v[0])), unknown());
      });
  const Tensor counts = first_accepted(small, [&](const Index& i, Expr word) {
    const Expr all = trials.at(i), chance = rare.at(i), spread = sqrt(all * chance * (1 - chance));
    const Expr width = 1.15 + 2.53 * spread, mode = floor((all + 1) * chance);
    const Hat hat{all * chance + 0.5,
                  0.0248 * width + 0.01 * chance - 0.0873,
                  width,
                  (2.83 + 5.1 / width) * spread,
                  all,
                  0.92 - 4.2 / width};
    const auto log_orders = [&](Expr count) { return log_factorial(count) + log_factorial(all - count); };
    return hat.propose(word, [&](Expr count) {
      return log_orders(mode) - log_orders(count) + (count - mode) * log(chance / (1 - chance));
    });
  });
  return elementwise({counts, trials, chances},
                     [](const Exprs& v) { return select(v[2] > 0.5, v[1] - v[0], v[0]); });
}

}  // namespace ingot
