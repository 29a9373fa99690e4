// Fourier transforms, against their definition.
#include <algorithm>
#include <complex>
#include <numbers>

#include "tests/kernels/operands.h"

namespace ingot::cpu {
namespace {

using Exact = std::complex<long double>;

bool run(rt::Call* call, const Fourier<f32>& problem) { return fourier_transform(call, problem); }
bool run(rt::Call* call, const Fourier<f64>& problem) { return double_fourier_transform(call, problem); }

template <class T>
Exact sample_at(const Fourier<T>& problem, const test::Tensor<T>& in, i64 row, i64 j, i64 column) {
  if (problem.from_reals) return in(row, j, column, 0);
  const bool is_mirrored = problem.to_reals && 2 * j > problem.length;
  const i64 at = is_mirrored ? problem.length - j : j;
  return {in(row, at, column, 0), in(row, at, column, 1) * (is_mirrored ? -1 : 1)};
}

template <class T>
void check_transform(Fourier<T> problem) {
  const i64 length = problem.length, half = length / 2 + 1;
  CAPTURE(length);
  CAPTURE(problem.outer);
  const test::Sizes given{problem.outer, problem.to_reals ? half : length, problem.inner,
                          problem.from_reals ? 1 : 2};
  const test::Sizes made{problem.outer, problem.from_reals ? half : length, problem.inner,
                         problem.to_reals ? 1 : 2};
  const test::Tensor<T> in(given), out(made), again(made);
  std::minstd_rand random(length);
  std::uniform_real_distribution<T> uniform(-1, 1);
  test::for_each_index(given, [&](i64 a, i64 b, i64 c, i64 d) { in(a, b, c, d) = uniform(random); });
  test::FakeCall alone, shared(7);
  problem.in = in.view().data, problem.out = out.view().data;
  REQUIRE(run(&alone, problem));
  problem.out = again.view().data;
  REQUIRE(run(&shared, problem));
  CHECK(std::equal(out.bytes().data(), out.bytes().data() + out.bytes().size(), again.bytes().data()));
  CHECK(out.bytes().is_intact_before());

  std::vector<Exact> roots;
  for (i64 j = 0; j < length; ++j)
    roots.push_back(std::polar(1.0L, problem.sign * 2 * std::numbers::pi_v<long double> * j / length));
  i64 wrong = 0;
  for (const i64 k :
       {i64{0}, made[1] - 1, made[1] / 2, made[1] / 3, made[1] * 5 / 7, i64(random() % made[1])}) {
    for (const i64 sequence : {i64{0}, problem.outer * problem.inner - 1}) {
      const i64 row = sequence / problem.inner, column = sequence % problem.inner;
      Exact sum = 0;
      for (i64 j = 0; j < length; ++j) sum += sample_at(problem, in, row, j, column) * roots[j * k % length];
      const Exact actual(out(row, k, column, 0), problem.to_reals ? sum.imag() : out(row, k, column, 1));
      wrong += std::abs(actual - sum) <= 8 * std::sqrt(length) * std::numeric_limits<T>::epsilon() ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE_TEMPLATE("Fourier transforms take every radix and layout, on any threads", T, f32, f64) {
  for (const i64 length :
       {1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 30, 127, 128, 200, 256, 7 * 11 * 13, 2 * 3 * 127, 4096, 20000}) {
    for (const i64 rows : {1, 19, 32}) {
      const int sign = rows == 19 ? 1 : -1;
      if (rows * length > 400'000) continue;
      check_transform<T>({nullptr, nullptr, rows, length, 1, sign, false, false});
      check_transform<T>({nullptr, nullptr, 2, length, rows + 1, sign, false, false});
      check_transform<T>({nullptr, nullptr, rows, 2 * length, 1, sign, true, false});
      check_transform<T>({nullptr, nullptr, rows, 2 * length, 1, sign, false, true});
    }
  }
}

}  // namespace
}  // namespace ingot::cpu
