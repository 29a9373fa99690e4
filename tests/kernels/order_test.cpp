// Scans and sorts, against the standard library.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/cpu/scan.h"
#include "kernels/cpu/sort.h"
#include "tests/kernels/fake_runtime.h"

namespace ingot::cpu {
namespace {

// Few distinct values, so that there are ties, among them the type's extremes.
template <class T>
std::unique_ptr<T[]> draw(i64 count) {
  using Limits = std::numeric_limits<Value<T>>;
  const Value<T> rare[] = {Limits::quiet_NaN(), Limits::infinity(), Limits::lowest(), Limits::max(),
                           static_cast<Value<T>>(-0.0)};
  std::mt19937 random(count);
  auto values = std::make_unique<T[]>(count);
  for (i64 i = 0; i < count; ++i) {
    const int pick = static_cast<int>(random() % 60);
    write(&values[i], pick < 5 ? rare[pick] : static_cast<Value<T>>(pick * 3 - 90));
  }
  return values;
}

template <class T>
std::vector<i64> stable_order(const T* row, i64 length, bool descending) {
  std::vector<i64> order(length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](i64 first, i64 second) {
    const Value<T> a = read(row + (descending ? second : first));
    const Value<T> b = read(row + (descending ? first : second));
    return a < b || (eq(a, a) && ne(b, b));
  });
  return order;
}

TEST_CASE_TEMPLATE("argsort is stable, by every method", T, bool, i8, u32, i64, u64, bf16, f32, f64) {
  constexpr i64 rows = 5;
  const struct {
    i64 length, keep;
  } cases[] = {{1, 1}, {13, 13}, {50, 7}, {50, 1}, {1001, 21}, {1001, 1001}, {700, 300}, {9, 0}};
  for (const auto& c : cases) {
    for (const bool descending : {false, true}) {
      CAPTURE(c.length);
      CAPTURE(c.keep);
      const auto values = draw<T>(rows * c.length);
      std::vector<i64> got(rows * c.keep);
      std::vector<i64> expected;
      test::FakeCall call(3);
      REQUIRE(argsort<T>(&call, {values.get(), got.data(), rows, c.length, c.keep, descending}));
      for (i64 row = 0; row < rows; ++row) {
        const std::vector<i64> order = stable_order(&values[row * c.length], c.length, descending);
        expected.insert(expected.end(), order.begin(), order.begin() + c.keep);
      }
      CHECK(got == expected);
    }
  }
}

TEST_CASE_TEMPLATE("scans restart at each row", T, i64, f16, f32, f64) {
  for (const i64 length : {1, 9, 40}) {
    std::vector<T> in(2 * length);
    std::vector<T> sums(in.size());
    std::vector<T> peaks(in.size());
    for (i64 i = 0; i < 2 * length; ++i) write(&in[i], static_cast<Value<T>>(i % length + 1));
    test::FakeCall call(2);
    REQUIRE(scan<Sum>(&call, RowScan{in.data(), sums.data(), 2, length}));
    REQUIRE(scan<Max>(&call, RowScan{in.data(), peaks.data(), 2, length}));
    for (i64 i = 0; i < 2 * length; ++i) {
      const i64 count = i % length + 1;
      CHECK(2 * static_cast<i64>(read(&sums[i])) == count * (count + 1));
      CHECK(static_cast<i64>(read(&peaks[i])) == count);
    }
  }
}

TEST_CASE("a running sum of float32 keeps growing past 2^24") {
  std::vector<f32> values(101, 1);
  values[0] = 0x1p24f;
  test::FakeCall call;
  REQUIRE(scan<Sum>(&call, RowScan{values.data(), values.data(), 1, 101}));
  CHECK(values.back() == 0x1p24f + 100);
}

}  // namespace
}  // namespace ingot::cpu
