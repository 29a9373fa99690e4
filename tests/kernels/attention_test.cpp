// Attention against its definition in double precision.
#include <algorithm>
#include <limits>
#include <numeric>

#include "tests/kernels/operands.h"

namespace ingot::test {
namespace {

struct Shape {
  i64 batch, heads, key_heads, queries, keys, features, value_features;
};

struct Masking {
  const char* name;
  bool (*allowed)(i64 batch, i64 query, i64 key) = nullptr;
  f32 (*bias)(i64 head, i64 query, i64 key) = nullptr;
  Layout layout{};
  bool is_causal = false;
};

std::vector<f64> expected_row(const cpu::Attention& p, i64 batch, i64 head, i64 query) {
  const auto at = [&](const auto& view, i64 row, i64 column) {
    const i64 own_head = head / (p.query.sizes[1] / view.sizes[1]);
    return view.data[batch * view.strides[0] + own_head * view.strides[1] + row * view.strides[2] +
                     column * view.strides[3]];
  };
  std::vector<f64> scores(p.key.sizes[2], -INFINITY), row(p.value.sizes[3]);
  f64 peak = -INFINITY, total = 0;
  for (i64 key = 0; key < p.key.sizes[2]; ++key) {
    if ((p.is_causal && key > query) || (p.allowed.data != nullptr && !at(p.allowed, query, key))) continue;
    f64 dot = 0;
    for (i64 k = 0; k < p.key.sizes[3]; ++k) dot += f64{at(p.query, query, k)} * at(p.key, key, k);
    // Rounded as eager rounds it, so that a huge bias absorbs the score.
    scores[key] = static_cast<f32>(dot * p.scale + (p.bias.data != nullptr ? at(p.bias, query, key) : 0));
    peak = std::isnan(scores[key]) ? scores[key] : std::max(peak, scores[key]);
  }
  if (peak == -INFINITY) return row;
  for (f64& score : scores) total += score = std::exp(score - peak);
  for_each_index({1, 1, p.key.sizes[2], p.value.sizes[3]},
                 [&](i64, i64, i64 key, i64 k) { row[k] += scores[key] / total * at(p.value, key, k); });
  return row;
}

void check(const Shape& s, const Masking& masking, const Layout& layout) {
  INFO(doctest::String(masking.name), ": ", s.queries, " queries, ", s.keys, " keys");
  const Tensor<f32> query = random_tensor({s.batch, s.heads, s.queries, s.features}, layout);
  const Tensor<f32> key = random_tensor({s.batch, s.key_heads, s.keys, s.features}, layout);
  const Tensor<f32> value = random_tensor({s.batch, s.key_heads, s.keys, s.value_features}, layout);
  const Sizes pairs{s.batch, s.heads, s.queries, s.keys},
      sizes{s.batch, s.heads, s.queries, s.value_features};
  const Tensor<bool> allowed(pairs, masking.layout);
  const Tensor<f32> bias(pairs, masking.layout);
  for_each_index(pairs, [&](i64 b, i64 h, i64 q, i64 k) {
    if (masking.allowed != nullptr) allowed(b, h, q, k) = masking.allowed(b, q, k);
    if (masking.bias != nullptr) bias(b, h, q, k) = masking.bias(h, q, k);
  });
  const Tensor<f32> result(sizes, layout), threaded(sizes, layout);
  cpu::Attention problem{query.input(), key.input(),      value.input(), result.view(), {}, {},
                         0.7F,          masking.is_causal};
  if (masking.allowed != nullptr) problem.allowed = allowed.input();
  if (masking.bias != nullptr) problem.bias = bias.input();
  FakeCall alone, team(5);
  REQUIRE(cpu::attention(&alone, problem));
  problem.result = threaded.view();
  REQUIRE(cpu::attention(&team, problem));
  i64 wrong = 0;
  for_each_index({1, s.batch, s.heads, s.queries}, [&](i64, i64 b, i64 h, i64 q) {
    const std::vector<f64> row = expected_row(problem, b, h, q);
    for (i64 k = 0; k < s.value_features; ++k) wrong += is_close(result(b, h, q, k), row[k], 3e-6) ? 0 : 1;
  });
  CHECK(wrong == 0);
  CHECK(result.bytes().is_intact_before());
  CHECK(std::memcmp(result.view().data, threaded.view().data, result.bytes().size()) == 0);
}

TEST_CASE("attention") {
  constexpr f32 lowest = std::numeric_limits<f32>::lowest();
  const auto scattered = [](i64 b, i64 q, i64 k) { return (b + q * 7 + k * k) % 5 < 2 && q != 1; };
  const auto sloped = [](i64 h, i64 q, i64 k) { return static_cast<f32>((h + 3 * q + k) % 9) / 4; };
  const Masking maskings[] = {
      {"plain"},
      {.name = "causal", .is_causal = true},
      {"padded", [](i64 b, i64, i64 k) { return k < 100 - 95 * b; }, nullptr, {.broadcast = 0b0110}},
      {"window",
       [](i64, i64 q, i64 k) { return k <= q + 140 && k > q + 90; },
       nullptr,
       {.broadcast = 0b0011}},
      {"whole queries", [](i64, i64 q, i64) { return q % 3 != 1; }, nullptr, {.broadcast = 0b1000}},
      {"scattered", scattered},
      {"bias", nullptr, sloped},
      {"bias of keys", nullptr, sloped, {.broadcast = 0b0101}},
      {"everything, transposed", scattered, sloped, {.order = {0, 1, 3, 2}}, true},
      {"-inf", nullptr, [](i64, i64 q, i64 k) { return k >= q || k < q - 9 ? -INFINITY : 0; }},
      {"lowest", nullptr, [](i64, i64 q, i64 k) { return k >= q ? lowest : 0; }},
      {"lowest first", nullptr, [](i64, i64, i64 k) { return k < 150 ? lowest : 0; }},
      {"NaN", nullptr, [](i64 h, i64 q, i64 k) { return h == 1 && q % 4 == 0 && k == 2 ? NAN : -INFINITY; }},
      {"inf", nullptr, [](i64 h, i64 q, i64 k) { return h == 1 && q % 4 == 0 && k == 2 ? INFINITY : 0; }},
  };
  const Shape shapes[] = {
      {2, 4, 2, 1, 300, 64, 64}, {2, 2, 1, 2, 13, 5, 11},   {2, 2, 2, 12, 12, 32, 32},
      {1, 2, 1, 5, 1, 1, 1},     {2, 2, 1, 70, 270, 20, 9}, {1, 1, 1, 290, 131, 8, 24},
      {1, 2, 2, 9, 0, 8, 8},     {1, 2, 2, 1, 0, 8, 8},     {1, 2, 2, 0, 9, 8, 8},
      {1, 2, 2, 9, 9, 0, 8},     {0, 2, 2, 9, 9, 8, 8},     {1, 7, 1, 1, 150, 24, 90},
      {2, 8, 2, 2, 131, 16, 40},
  };
  for (const Shape& shape : shapes) {
    for (const Masking& masking : maskings) check(shape, masking, {.order = {0, 2, 1, 3}, .gap = 1});
    check(shape, maskings[0], {});
  }
}

}  // namespace
}  // namespace ingot::test
