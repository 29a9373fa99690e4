// Vector arithmetic and memory access, for every element type.
#include "kernels/cpu/vector.h"

#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <utility>

#include "kernels/cpu/scattered.h"
#include "kernels/cpu/transpose.h"

namespace ingot::cpu {
namespace {

constexpr f32 nan = std::numeric_limits<f32>::quiet_NaN();
constexpr f32 infinity = std::numeric_limits<f32>::infinity();

// Memory whose end is followed by a page that faults.
class FencedPage {
 public:
  FencedPage() { mprotect(start_ + size_, size_, PROT_NONE); }
  FencedPage(const FencedPage&) = delete;
  FencedPage& operator=(const FencedPage&) = delete;
  ~FencedPage() { munmap(start_, 2 * size_); }

  template <class T>
  T* last(i64 count) const {
    return reinterpret_cast<T*>(start_ + size_) - count;
  }

 private:
  size_t size_ = sysconf(_SC_PAGESIZE);
  char* start_ = static_cast<char*>(
      mmap(nullptr, 2 * size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

template <class T>
Value<T> sample(i64 position) {
  return static_cast<Value<T>>((position + 1) % 7);
}

template <class T>
T* fill(T* to, i64 count) {
  for (i64 i = 0; i < count; ++i) write(to + i, sample<T>(i));
  return to;
}

template <class T>
T lane_of(Vec<T> x, int lane) {
  return x[lane];
}
bool lane_of(Mask x, int lane) { return x.bits[lane] != 0; }

// Whether lane i holds sample(first + i * step) where `mask` is set, and zero elsewhere.
template <class T>
bool holds_samples(Vector<T> x, Mask mask, i64 first = 0, i64 step = 1) {
  for (int lane = 0; lane < lanes; ++lane) {
    if (lane_of(x, lane) != (lane_of(mask, lane) ? sample<T>(first + lane * step) : Value<T>(0)))
      return false;
  }
  return true;
}

TEST_CASE_TEMPLATE("dead and masked lanes touch no memory", T, bool, i8, u16, f16, bf16, i32, f32, i64, f64) {
  const FencedPage source;
  const Mask odd = eq(lane_index() & 1, splat(i64{1}));
  const Vector<T> samples = load(fill(source.last<T>(lanes), lanes), Full{});
  CHECK(holds_samples<T>(samples, live(Full{})));
  CHECK(holds_samples<T>(load(source.last<T>(0), Full{}, false), splat(false)));
  for (i64 count = 1; count < lanes; ++count) {
    CAPTURE(count);
    const FencedPage target;
    const Tail span{count};
    const T* from = fill(source.last<T>(count), count);
    T* to = target.last<T>(count);
    CHECK(holds_samples<T>(load(from, span), live(span)));
    CHECK(holds_samples<T>(load(from, span, odd), both(live(span), odd)));
    CHECK(holds_samples<T>(load_strided(from, 1, live(span)), live(span)));
    CHECK(holds_samples<T>(load_strided(from + count - 1, -1, live(span)), live(span), count - 1, -1));
    const Mask half = lt(2 * lane_index(), splat(count));
    CHECK(holds_samples<T>(load_strided(from, 2, half), half, 0, 2));
    store(to, samples, span, odd);
    CHECK(holds_samples<T>(load(to, span), both(live(span), odd)));
    stream(to, samples, span);
    CHECK(holds_samples<T>(load(to, span), live(span)));
  }
}

template <class T, int stride>
void check_runs(i64 count, auto span) {
  CAPTURE(stride);
  CAPTURE(count);
  const FencedPage source, target;
  const i64 reach = (count - 1) * stride + 1;
  CHECK(holds_samples<T>(load_strided(fill(source.last<T>(reach), reach), stride, live(span)), live(span), 0,
                         stride));
  const T* from = fill(source.last<T>(count * stride), count * stride);
  T* to = target.last<T>(count * stride);
  [&]<int... place>(std::integer_sequence<int, place...>) {
    store_interleaved(to, span, load_strided(from + place, stride, live(span))...);
  }(std::make_integer_sequence<int, stride>());
  CHECK(std::ranges::equal(std::span(raw(from), count * stride), std::span(raw(to), count * stride)));
}

TEST_CASE_TEMPLATE("short runs are taken apart and joined within their memory", T, bool, u8, bf16, f32, i64) {
  const auto check_all = [](i64 count, auto span) {
    check_runs<T, 2>(count, span);
    check_runs<T, 3>(count, span);
    check_runs<T, 4>(count, span);
  };
  check_all(lanes, Full{});
  for (i64 count = 1; count < lanes; ++count) check_all(count, Tail{count});
  const FencedPage page;
  CHECK(holds_samples<T>(load_strided(fill(page.last<T>(1), 1), 0, live(Tail{3})), live(Tail{3}), 0, 0));
  CHECK(holds_samples<T>(load_strided(page.last<T>(0), 0, splat(false)), splat(false)));
}

TEST_CASE_TEMPLATE("elements move to and from scattered places", T, bool, u8, bf16, f32, i64) {
  alignas(128) std::array<T, lanes * lanes> from{};
  alignas(128) std::array<T, lanes * lanes> to{};
  fill(from.data(), from.size());
  const Mask every = live(Full{});
  CHECK(holds_samples<T>(load_strided(from.data(), 3, every), every, 0, 3));
  CHECK(holds_samples<T>(gather(&from[40], -2 * lane_index(), every), every, 40, -2));

  const Vector<T> samples = load(from.data(), Full{});
  scatter(to.data(), lane_index() / 2, samples, every);
  CHECK(holds_samples<T>(load(to.data(), Full{}), live(Tail{lanes / 2}), 1, 2));
  scatter_combine<Sum>(&to[lanes], splat(i64{0}), samples, live(Tail{3}));
  CHECK(read(&to[lanes]) == static_cast<Value<T>>(1 + 2 + 3));
  for (const int offset : {0, 1}) {
    stream(&to[offset], samples, Full{});
    finish_streams();
    CHECK(holds_samples<T>(load(&to[offset], Full{}), every));
  }

  transpose_tile(from.data(), lanes, to.data(), lanes);
  for (i64 row = 0; row < lanes; ++row)
    CHECK(holds_samples<T>(load(&to[row * lanes], Full{}), every, row, lanes));
}

TEST_CASE_TEMPLATE("the edges of a transposed matrix stay within its memory", T, u8, bf16, f32, i64) {
  int wrong = 0;
  for (i64 height = 1; height < lanes + 4; ++height) {
    for (i64 width = 1; width < lanes + 4; ++width) {
      const FencedPage source, target;
      const T* from = fill(source.last<T>(height * width), height * width);
      T* to = target.last<T>(height * width);
      if (min(height, width) >= lanes) transpose_tile(from, width, to, height);
      transpose_edges(from, width, height, width, to, height);
      for (i64 i = 0; i < height * width; ++i)
        wrong += read(to + i % width * height + i / width) != sample<T>(i) ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

// Checks an operation on scalars and on vectors.
#define CHECK_BOTH(function, a, b, expected) \
  CHECK(function(a, b) == (expected));       \
  CHECK(function(splat(a), splat(b))[lanes - 1] == (expected))

TEST_CASE_TEMPLATE("integer division follows C or Python and never traps", T, i8, i16, i32, i64) {
  constexpr T lowest = std::numeric_limits<T>::min();
  const struct {
    T a, b, div, rem, floor_div, mod;
  } cases[] = {{7, 2, 3, 1, 3, 1},     {-7, 2, -3, -1, -4, 1}, {7, -2, -3, 1, -4, -1},
               {-7, -2, 3, -1, 3, -1}, {-6, 3, -2, 0, -2, 0},  {lowest, -1, lowest, 0, lowest, 0},
               {5, 0, 5, 0, 5, 0}};
  for (const auto& c : cases) {
    const volatile T hidden = c.b;
    const T b = hidden;
    CHECK_BOTH(div, c.a, b, c.div);
    CHECK_BOTH(rem, c.a, b, c.rem);
    CHECK_BOTH(floor_div, c.a, b, c.floor_div);
    CHECK_BOTH(mod, c.a, b, c.mod);
  }
  CHECK_BOTH(gcd, T{-84}, T{18}, 6);
  CHECK_BOTH(gcd, T{0}, T{-7}, 7);
  CHECK_BOTH(gcd, lowest, T{0}, lowest);
  CHECK_BOTH(shift_right, T{-8}, T{2}, -2);
  CHECK_BOTH(shift_left, T{-8}, T{2}, -32);
  CHECK(abs(splat(lowest))[0] == lowest);
}

TEST_CASE_TEMPLATE("vectors divide as scalars do, at every magnitude", T, i8, u8, i16, u16, i32, u32, i64,
                   u64) {
  constexpr int width = 8 * sizeof(T);
  std::mt19937_64 random(1);
  int wrong = 0;
  for (int round = 0; round < 40 * width * width; ++round) {
    Vec<T> a, b;
    for (int lane = 0; lane < lanes; ++lane) {
      const auto top = static_cast<T>(static_cast<T>(random()) >> round % width);
      b[lane] = static_cast<T>(static_cast<T>(random()) >> round / width % width);
      // Beside a multiple, where rounding would show.
      a[lane] =
          static_cast<T>(static_cast<u64>(top) - static_cast<u64>(rem(top, T{b[lane]})) + random() % 3 - 1);
    }
    for (int lane = 0; lane < lanes; ++lane) {
      wrong += floor_div(a, b)[lane] != floor_div(T{a[lane]}, T{b[lane]}) ? 1 : 0;
      wrong += rem(a, b)[lane] != rem(T{a[lane]}, T{b[lane]}) ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("unsigned division has no negative divisor") {
  CHECK_BOTH(floor_div, u8{254}, u8{255}, 0);
  CHECK_BOTH(mod, u8{254}, u8{255}, 254);
}

TEST_CASE_TEMPLATE("NaN wins a minimum or maximum", T, f32, f64) {
  const volatile T hidden = nan;
  const T one = 1;
  CHECK_BOTH(min, one, T{2}, 1);
  CHECK_BOTH(max, one, T{2}, 2);
  for (const T result : {min(one, T{hidden}), max(T{hidden}, one), min(splat(T{hidden}), splat(one))[0],
                         max(splat(one), splat(T{hidden}))[0]}) {
    CHECK(std::isnan(result));
  }
  for (int lane = 0; lane < lanes; ++lane) {
    Vec<T> x = convert<T>(lane_index());
    x[lane] = hidden;
    CHECK(std::isnan(fold<Max>(x)));
    CHECK(std::isnan(fold<Min>(x)));
  }
}

TEST_CASE("folds see every lane") {
  CHECK(fold<Sum>(lane_index()) == lanes * (lanes - 1) / 2);
  CHECK(fold<Product>(splat(2.0f)) == 1 << lanes);
  CHECK(fold<Max>(convert<u8>(lane_index())) == lanes - 1);
  CHECK(fold<Max>(live(Tail{1})));
  CHECK_FALSE(fold<Min>(live(Tail{lanes - 1})));
  CHECK(first_true(negate(live(Tail{5}))) == 5);
}

template <class T, class From>
void check_conversion(From x, T expected) {
  CAPTURE(x);
  CHECK(convert<T>(x) == expected);
  CHECK(convert<T>(splat(x))[1] == expected);
}

TEST_CASE("floats become integers as on x86") {
  check_conversion(-2.7f, i32{-2});
  check_conversion(3e9f, std::numeric_limits<i32>::min());
  check_conversion(nan, std::numeric_limits<i64>::min());
  check_conversion(-1.0f, u8{255});
  check_conversion(300.0, i8{44});
  check_conversion(0x1p40 + 3, u8{3});
  check_conversion(3e9f, u32{3000000000});
  check_conversion(1e19, u64{10000000000000000000U});
}

template <class Half>
void check_rounding(f32 x, f32 expected) {
  CAPTURE(x);
  CHECK(round_to<Half>(x) == expected);
  CHECK(round_to<Half>(splat(-x))[1] == -expected);
}

TEST_CASE("16-bit floats round to even") {
  check_rounding<f16>(2049, 2048);
  check_rounding<f16>(2051, 2052);
  check_rounding<f16>(65520, infinity);
  check_rounding<f16>(0x1.8p-24f, 0x1p-23f);
  check_rounding<bf16>(257, 256);
  check_rounding<bf16>(259, 260);
  check_rounding<bf16>(3.4e38f, infinity);
  for (const u32 bits : {0x7f800001U, 0xffffffffU}) {
    CHECK(std::isnan(round_to<bf16>(bit_cast<f32>(bits))));
    CHECK(std::isnan(round_to<f16>(bit_cast<f32>(bits))));
  }
}

}  // namespace
}  // namespace ingot::cpu
