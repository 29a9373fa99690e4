// The error bounds that the vector functions state, against libm in a wider type.
#include "kernels/cpu/math.h"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <vector>

namespace ingot::cpu {
namespace {

constexpr f32 infinity = std::numeric_limits<f32>::infinity();

f64 error_in_ulp(f32 got, f64 exact) {
  const auto nearest = static_cast<f32>(exact);
  if (std::isnan(nearest) || std::isnan(got)) return std::isnan(nearest) == std::isnan(got) ? 0 : infinity;
  if (std::signbit(got) != std::signbit(nearest)) return infinity;
  if (std::isinf(nearest) || std::isinf(got)) return got == nearest ? 0 : infinity;
  constexpr int lowest_exponent = -126;
  return std::ldexp(std::fabs(got - exact), 23 - max(std::ilogb(exact), lowest_exponent));
}

// A sample of all bit patterns, and the neighbours of each place where a function changes its ways.
std::vector<f32> arguments() {
  std::vector<f32> all;
  for (u64 bits = 0; bits < u64{1} << 32; bits += 8191) all.push_back(bit_cast<f32>(static_cast<u32>(bits)));
  for (const f32 edge : {0.0f,      0x1p-126f, 0x1p-25f,   0.5f,       0.7853982f, 89.415985f, 0x1p30f,
                         0x1p100f,  1.0f,      2.0f,       1.5707964f, 3.1415927f, 3.8f,       10.0f,
                         87.33655f, 88.72284f, 103.97208f, 128.0f,     150.0f,     0x1p16f,    infinity}) {
    for (u32 step = 0; step < 32; ++step) {
      const f32 near = bit_cast<f32>(bit_cast<u32>(edge) + step - 16);
      all.insert(all.end(), {near, -near});
    }
  }
  all.resize((all.size() / lanes + 1) * lanes);
  return all;
}

struct Function {
  const char* name;
  Floats (*vector)(Floats);
  f32 (*scalar)(f32);
  f64 (*exact)(f64);
  f64 bound;
};

#define FUNCTION(name, bound) \
  Function { #name, name, name, ::name, bound }

TEST_CASE("float32 functions keep their error bounds, and scalars match lanes") {
  const std::vector<f32> all = arguments();
  for (const Function& function :
       {FUNCTION(exp, 2.5), FUNCTION(exp2, 2.5), FUNCTION(expm1, 2), FUNCTION(tanh, 3),  FUNCTION(erf, 7),
        FUNCTION(erfc, 6),  FUNCTION(log, 1.5),  FUNCTION(log1p, 2), FUNCTION(sin, 2.5), FUNCTION(cos, 2.5),
        FUNCTION(tan, 4),   FUNCTION(asin, 3),   FUNCTION(acos, 2),  FUNCTION(atan, 3),  FUNCTION(log2, 1),
        FUNCTION(log10, 1), FUNCTION(sinh, 3.5), FUNCTION(cosh, 3),  FUNCTION(asinh, 3), FUNCTION(acosh, 3),
        FUNCTION(atanh, 3), FUNCTION(lgamma, 4)}) {
    f64 worst = 0;
    f32 worst_at = 0;
    int mismatches = 0;
    for (size_t first = 0; first < all.size(); first += lanes) {
      const Floats results = function.vector(load(&all[first], Full{}));
      for (int lane = 0; lane < lanes; ++lane) {
        const f32 x = all[first + lane];
        const f64 error = error_in_ulp(results[lane], function.exact(x));
        if (error > worst) worst = error, worst_at = x;
        mismatches += error_in_ulp(function.scalar(x), results[lane]) != 0;
      }
    }
    INFO(doctest::String(function.name), " at ", worst_at);
    CHECK(worst <= function.bound);
    CHECK(mismatches == 0);
  }
}

// Every special value meets every other, and an ordinary one of each magnitude.
std::vector<f32> operands() {
  std::vector<f32> all;
  for (const f32 special : {0.0f, 0.5f, 1.0f, 2.0f, 3.0f, 0.99999994f, 1.0000001f, 0x1p-149f, 8388609.0f,
                            0x1p24f, 0x1.fffffep127f, infinity, std::nanf("")})
    all.insert(all.end(), {special, -special});
  for (u64 bits = 0; bits < u64{1} << 32; bits += 16777259)
    all.push_back(bit_cast<f32>(static_cast<u32>(bits)));
  for (int i = -250; i < 250; ++i) all.push_back(static_cast<f32>(i * std::abs(i)) * 0.00213f);
  all.resize((all.size() / lanes + 1) * lanes);
  return all;
}

TEST_CASE("float32 functions of two operands keep their error bounds") {
  const struct {
    const char* name;
    Floats (*vector)(Floats, Floats);
    f64 (*exact)(f64, f64);
    f64 bound;
  } functions[] = {
      {"pow", pow, ::pow, 1},
      {"atan2", atan2, ::atan2, 3},
      {"hypot", hypot, ::hypot, 1},
      {"rem", rem, ::fmod, 0},
      {"nextafter", nextafter, [](f64 a, f64 b) -> f64 { return nextafterf(f32(a), f32(b)); }, 0}};
  const std::vector<f32> all = operands();
  for (const auto& function : functions) {
    f64 worst = 0;
    f32 worst_at[2] = {};
    for (const f32 a : all) {
      for (size_t first = 0; first < all.size(); first += lanes) {
        const Floats results = function.vector(splat(a), load(&all[first], Full{}));
        for (int lane = 0; lane < lanes; ++lane) {
          const f64 error = error_in_ulp(results[lane], function.exact(a, all[first + lane]));
          if (error > worst) worst = error, worst_at[0] = a, worst_at[1] = all[first + lane];
        }
      }
    }
    INFO(doctest::String(function.name), " at ", worst_at[0], ", ", worst_at[1]);
    CHECK(worst <= function.bound);
  }
}

TEST_CASE("whole powers and their logarithms are exact") {
  for (const f32 base : {2.0f, 3.0f, 7.0f, 10.0f}) {
    f32 exponent = 0;
    for (f32 power = 1; power < 0x1p24f; power *= base, ++exponent) {
      CHECK(pow(base, exponent) == power);
      if (base == 2) CHECK(log2(power) == exponent);
      if (base == 10) CHECK(log10(power) == exponent);
    }
  }
  CHECK(pow(49.0f, 0.5f) == 7);
}

TEST_CASE("values that models rely on are exact") {
  CHECK(exp(0.0f) == 1);
  CHECK(exp(-infinity) == 0);
  CHECK(exp(-1e4f) == 0);
  CHECK(exp2(10.0f) == 1024);
  CHECK(log(1.0f) == 0);
  CHECK(cos(0.0f) == 1);
  CHECK(cosh(0.0f) == 1);
  CHECK(acos(1.0f) == 0);
  CHECK(tanh(-20.0f) == -1);
  CHECK(erf(-5.0f) == -1);
}

TEST_CASE("erf never passes 1") {
  f32 largest = 0;
  for (u32 bits = bit_cast<u32>(3.0f); bits < bit_cast<u32>(4.0f); bits += lanes) {
    largest = max(largest, fold<Max>(erf(bit_cast<f32>(convert<u32>(lane_index()) + bits))));
  }
  CHECK(largest == 1);
}

TEST_CASE("libm functions reach each lane with its own operands") {
  const Vec<f64> x = convert<f64>(lane_index()) + 0.5;
  for (int lane = 0; lane < lanes; ++lane) {
    CHECK(exp(x)[lane] == doctest::Approx(std::exp(lane + 0.5)).epsilon(1e-15));
    CHECK(lgamma(x)[lane] == doctest::Approx(std::lgamma(lane + 0.5)).epsilon(1e-14));
    CHECK(pow(splat(4.0), x)[lane] == std::ldexp(2.0, 2 * lane));
    CHECK(rem(convert<f32>(-x), splat(2.0f))[lane] == -0.5 - lane % 2);
  }
}

struct WideFunction {
  const char* name;
  Doubles (*vector)(Doubles);
  long double (*exact)(long double);
  f64 bound;
};

f64 wide_error_in_ulp(f64 got, long double exact) {
  const auto nearest = static_cast<f64>(exact);
  if (!std::isfinite(nearest) || !std::isfinite(got) || std::signbit(got) != std::signbit(nearest))
    return got == nearest ? (got == 0 ? infinity : 0) : std::isnan(got) && std::isnan(nearest) ? 0 : infinity;
  constexpr int lowest_exponent = -1022;
  return static_cast<f64>(std::ldexp(std::fabs(got - exact), 52 - max(std::ilogb(exact), lowest_exponent)));
}

TEST_CASE("float64 functions keep their error bounds") {
  std::vector<f64> all{0.0,     -0.0,  infinity, -infinity, 1, -1, 709.782712893384, 709.7827128933841,
                       -745.13, 5e-324};
  for (u64 step = 0; step < 60'000; ++step) {
    const u64 bits = step * 0x9e3779b97f4a7c15;
    const f64 fraction = static_cast<f64>(static_cast<i64>(bits)) * 0x1p-63;
    all.insert(all.end(), {bit_cast<f64>(bits), 2 * fraction, 7 * fraction, 750 * fraction,
                           1 + fraction / 1024, std::round(1e6 * fraction) * 1.5707963267948966});
  }
  all.resize((all.size() / lanes + 1) * lanes);
  for (const WideFunction& function :
       {WideFunction{"exp", exp, expl, 1},
        {"expm1", expm1, expm1l, 2},
        {"tanh", tanh, tanhl, 3},
        {"log", log, logl, 1.5},
        {"log1p", log1p, log1pl, 2},
        {"log2", log2, log2l, 1},
        {"log10", log10, log10l, 1},
        {"exp2", exp2, exp2l, 1},
        {"pow", [](Doubles x) { return pow(x, splat(-1.7)); }, [](long double x) { return powl(x, -1.7); },
         1},
        {"odd pow", [](Doubles x) { return pow(x, splat(2001.0)); },
         [](long double x) { return powl(x, 2001); }, 1},
        {"pow of x", [](Doubles x) { return pow(splat(1.3), x); }, [](long double x) { return powl(1.3, x); },
         1},
        {"pow of both", [](Doubles x) { return pow(x, x); }, [](long double x) { return powl(x, x); }, 1},
        {"sinh", sinh, sinhl, 3},
        {"cosh", cosh, coshl, 3},
        {"asinh", asinh, asinhl, 3},
        {"acosh", acosh, acoshl, 3},
        {"atanh", atanh, atanhl, 3},
        {"tan", tan, tanl, 4},
        {"asin", asin, asinl, 3},
        {"acos", acos, acosl, 3},
        {"sin", sin, sinl, 2},
        {"cos", cos, cosl, 2},
        {"erf", erf, erfl, 2.5},
        {"erfc", erfc, erfcl, 12},
        {"atan", atan, atanl, 3},
        {"atan2", [](Doubles x) { return atan2(x, splat(-0.7)); },
         [](long double x) { return atan2l(x, -0.7); }, 3},
        {"atan2 by x", [](Doubles x) { return atan2(splat(-0.0), x); },
         [](long double x) { return atan2l(-0.0, x); }, 1},
        {"rem", [](Doubles x) { return rem(x, splat(-0.7)); }, [](long double x) { return fmodl(x, -0.7); },
         0},
        {"rem by x", [](Doubles x) { return rem(splat(-1e9), x); },
         [](long double x) { return fmodl(-1e9, x); }, 0},
        {"nextafter", [](Doubles x) { return nextafter(x, splat(-1.0)); },
         [](long double x) -> long double { return std::nextafter(f64(x), -1.0); }, 0},
        {"hypot", [](Doubles x) { return hypot(x, x / 4.0); },
         [](long double x) { return hypotl(x, static_cast<f64>(x) / 4); }, 1.5}}) {
    f64 worst = 0, worst_at = 0;
    for (size_t first = 0; first < all.size(); first += lanes) {
      const Doubles results = function.vector(load(&all[first], Full{}));
      for (int lane = 0; lane < lanes; ++lane) {
        const f64 error = wide_error_in_ulp(results[lane], function.exact(all[first + lane]));
        if (error > worst) worst = error, worst_at = all[first + lane];
      }
    }
    INFO(doctest::String(function.name), " at ", worst_at);
    CHECK(worst <= function.bound);
  }
}

TEST_CASE("float64 powers and logarithms are exact where they can be") {
  int inexact = 0;
  for (int base = 2; base < 2000; ++base) {
    f64 power = base;
    for (f64 exponent = 1; power < 0x1p53; ++exponent) {
      inexact += pow(f64(base), exponent) != power ? 1 : 0;
      inexact += base == 10 && log10(power) != exponent ? 1 : 0;
      inexact += exponent == 2 && pow(power, 0.5) != base ? 1 : 0;
      power *= base;
    }
  }
  for (int exponent = -1074; exponent < 1024; ++exponent) {
    const f64 power = std::ldexp(1.0, exponent);
    inexact +=
        log2(power) != exponent || exp2(f64(exponent)) != power || pow(2.0, f64(exponent)) != power ? 1 : 0;
  }
  CHECK(inexact == 0);
}

}  // namespace
}  // namespace ingot::cpu
