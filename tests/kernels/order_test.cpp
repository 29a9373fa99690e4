// Scans, sorts and compaction, against the standard library.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/cpu/compaction.h"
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
  const struct {
    i64 length, keep, rows = 5;
  } cases[] = {{1, 1},     {13, 13}, {50, 7},           {50, 1},          {1001, 21},      {1001, 1001},
               {700, 300}, {9, 0},   {25001, 25001, 1}, {25001, 9000, 1}, {100003, 30, 1}, {70001, 3, 2}};
  for (const auto& c : cases) {
    for (const bool descending : {false, true}) {
      CAPTURE(c.length);
      CAPTURE(c.keep);
      const auto values = draw<T>(c.rows * c.length);
      std::vector<i64> got(c.rows * c.keep);
      std::vector<i64> expected;
      test::FakeCall call(5);
      REQUIRE(argsort<T>(&call, {values.get(), got.data(), c.rows, c.length, c.keep, descending}));
      for (i64 row = 0; row < c.rows; ++row) {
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

TEST_CASE_TEMPLATE("a long scan is the same on any number of threads", T, i64, bf16, f32, f64) {
  constexpr i64 rows = 2, length = 50001;
  std::mt19937 random(1);
  std::vector<T> in(rows * length);
  for (T& element : in)
    write(&element, static_cast<Value<T>>(std::normal_distribution<f32>(0, 1000)(random)));
  const auto on = [&]<class Reducer>(Reducer /*reducer*/, int threads) {
    std::vector<T> out(in.size());
    test::FakeCall call(threads);
    REQUIRE(scan<Reducer>(&call, RowScan{in.data(), out.data(), rows, length}));
    std::vector<Value<T>> values;
    for (const T& element : out) values.push_back(read(&element));
    return values;
  };
  for (const int threads : {6, 64}) {
    CHECK(on(Sum{}, threads) == on(Sum{}, 1));
    CHECK(on(Min{}, threads) == on(Min{}, 1));
  }
}

TEST_CASE("compaction finds every true element") {
  for (const i64 length : {1, 31, 16384, 70001}) {
    CAPTURE(length);
    const auto mask = std::make_unique<bool[]>(length);
    std::vector<i64> expected;
    for (i64 i = length - 1; i >= 0; i -= i % 7 + 1) {
      mask[i] = true;
      expected.push_back(i);
    }
    std::ranges::reverse(expected);
    std::vector<i64> got(expected.size());
    test::FakeCall call(3);
    REQUIRE(find_true(&call, {mask.get(), got.data(), length, std::ssize(got)}));
    CHECK(got == expected);
  }
}

}  // namespace
}  // namespace ingot::cpu
