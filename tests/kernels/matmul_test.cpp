// Matrix products against loops in double precision.
#include "tests/kernels/operands.h"

namespace ingot::test {
namespace {

constexpr Layout transposed{.order = {0, 1, 3, 2}};
constexpr Layout spaced{.gap = 3};
constexpr Layout shared{.broadcast = 0b11};

struct Case {
  i64 outer, inner, rows, depth, columns;
  Layout left{}, right{};
};

void check(const Case& c, const std::function<void(const Tensor<f32>&, const Tensor<f32>&)>& alter = {}) {
  INFO(c.outer, "x", c.inner, " of ", c.rows, "x", c.depth, "x", c.columns);
  const Tensor<f32> left = random_tensor({c.outer, c.inner, c.rows, c.depth}, c.left);
  const Tensor<f32> right = random_tensor({c.outer, c.inner, c.depth, c.columns}, c.right);
  if (alter) alter(left, right);
  const i64 rows = c.outer * c.inner * c.rows;
  std::vector<f64> sums(rows * c.columns);
  for_each_index({c.outer, c.inner, c.rows, c.depth}, [&](i64 a, i64 b, i64 i, i64 k) {
    f64* row = sums.data() + ((a * c.inner + b) * c.rows + i) * c.columns;
    for (i64 j = 0; j < c.columns; ++j) row[j] += f64{left(a, b, i, k)} * right(a, b, k, j);
  });
  const auto expected = [&](i64 row, i64 column) { return sums[row * c.columns + column]; };
  // Each row's error is relative to its own size, whatever the other rows hold.
  std::vector<f64> squares(rows);
  for_each_index({c.outer, c.inner, c.rows, c.depth}, [&](i64 a, i64 b, i64 i, i64 k) {
    if (std::isfinite(left(a, b, i, k)))
      squares[(a * c.inner + b) * c.rows + i] += std::pow(f64{left(a, b, i, k)}, 2);
  });
  const auto tolerance = [&](i64 row) { return 5e-6 * std::sqrt(squares[row]); };
  check_result(rows, c.columns, expected, tolerance, [&](rt::Call* call, const cpu::Result& result) {
    return cpu::matmul(call, {left.input(), right.input(), result});
  });
  if (c.outer * c.inner != 1 && (c.outer * c.inner == 0 || c.right.broadcast != shared.broadcast)) return;
  const Tensor<f32> panels =
      packed(1, c.depth, c.columns, [&](i64, i64 k, i64 j) { return right(0, 0, k, j); });
  check_result(rows, c.columns, expected, tolerance, [&](rt::Call* call, const cpu::Result& result) {
    return cpu::matmul_packed(call, {left.input(), panels.view().data, c.columns, result});
  });
}

TEST_CASE("matmul is right for every shape of tile") {
  for (const i64 rows : {0, 1, 2, 3, 4, 5, 6, 7, 11, 13, 25, 31, 37}) {
    for (const i64 columns : {0, 1, 3, 8, 10, 16, 27, 32, 48, 64, 77, 200}) {
      for (const i64 depth : {0, 1, 7, 35}) check({1, 1, rows, depth, columns});
    }
  }
}

TEST_CASE("matmul takes any strides") {
  const Layout layouts[] = {{},
                            transposed,
                            spaced,
                            {.order = {2, 0, 1, 3}},
                            {.step = 2},
                            shared,
                            {.broadcast = 0b0001},
                            {.broadcast = 0b0100},
                            {.broadcast = 0b1000}};
  const std::array<i64, 3> shapes[] = {{1, 41, 19}, {3, 41, 19}, {19, 41, 1}, {19, 41, 3}, {27, 33, 27}};
  for (const Layout& left : layouts) {
    for (const Layout& right : layouts) {
      for (const auto& [rows, depth, columns] : shapes) check({2, 3, rows, depth, columns, left, right});
    }
  }
}

TEST_CASE("matmul is right across blocks") {
  const Case cases[] = {
      {1, 1, 301, 1030, 275},
      {1, 1, 301, 530, 275, transposed, transposed},
      {2, 1, 290, 300, 230, transposed},
      {3, 2, 61, 900, 70, spaced, shared},
      {1, 1, 1, 5000, 1100},
      {1, 1, 2, 2100, 1100, {}, transposed},
      {1, 1, 3, 100, 2100},
      {1, 1, 12, 5000, 100},
      {1, 1, 50, 20'011, 70, transposed},
      {2, 1, 7, 4100, 19, {}, transposed},
      {1, 1, 2100, 2100, 1},
      {1, 1, 1100, 90, 3, transposed},
      {1, 1, 1, 20'000, 1},
      {1, 1, 3000, 16, 24},
      {1, 1, 16, 64, 128},
      {1, 1, 31, 257, 129},
      {1, 1, 70, 2307, 600},
      {2, 3, 27, 322, 200, spaced, shared},
      {1, 200, 27, 32, 27, {}, transposed},
      {0, 3, 5, 5, 5},
      {3, 0, 5, 5, 5, {}, shared},
  };
  for (const Case& c : cases) check(c);
}

TEST_CASE("an infinity or a NaN reaches only its own row or column") {
  for (const Case& c : {Case{1, 1, 9, 40, 21}, Case{1, 1, 2, 40, 21}, Case{1, 1, 300, 520, 530}}) {
    check(c, [](const Tensor<f32>& left, const Tensor<f32>& right) {
      left(0, 0, 1, 39) = INFINITY;
      right(0, 0, 5, 20) = NAN;
    });
  }
}

TEST_CASE("matmul keeps each row's accuracy, whatever its numbers") {
  using Change = f32 (*)(f32 value, i64 k);
  const Change changes[] = {
      [](f32, i64) { return 0.0F; },
      [](f32, i64) { return 3.0F; },
      [](f32 x, i64) { return x * 1e-30F; },
      [](f32 x, i64) { return x * 1e-8F; },
      [](f32 x, i64) { return x * 1e7F; },
      [](f32 x, i64) { return x * 1e30F; },
      [](f32 x, i64) { return x + 100; },
      [](f32 x, i64) { return std::max(x, 0.0F); },
      [](f32, i64 k) { return k == 5 ? 1.0F : 0; },
      [](f32 x, i64 k) { return k == 8 || k == 9 ? 1e4F : x; },
      [](f32 x, i64 k) { return k < 256 ? x * 1e-25F : x; },
      [](f32 x, i64 k) { return k == 300 ? INFINITY : x; },
      [](f32 x, i64 k) { return k == 518 ? NAN : x; },
  };
  for (const Layout& layout : {Layout{}, transposed}) {
    check({1, 1, 43, 519, 150, layout}, [&](const Tensor<f32>& left, const Tensor<f32>&) {
      for_each_index({1, 1, std::ssize(changes), 519}, [&](i64, i64, i64 i, i64 k) {
        left(0, 0, 3 * i, k) = changes[i](left(0, 0, 3 * i, k), k);
      });
    });
  }
}

TEST_CASE("only a product that repays it wakes other threads") {
  const struct {
    i64 rows, depth, columns;
    int parallel_loops;
  } cases[] = {{1, 64, 256, 0}, {32, 256, 10, 0}, {1, 1024, 1024, 1}, {64, 256, 256, 1}};
  for (const auto& c : cases) {
    const Tensor<f32> left = random_tensor({1, 1, c.rows, c.depth});
    const Tensor<f32> panels = packed(1, c.depth, c.columns, [](i64, i64, i64) { return 1.0F; });
    const Tensor<f32> out({1, 1, c.rows, c.columns});
    FakeCall call(8);
    CHECK(cpu::matmul_packed(&call, {left.input(), panels.view().data, c.columns, {out.view().data, {}}}));
    CHECK(call.parallel_loops == c.parallel_loops);
  }
}

TEST_CASE("matmul fails when there is no scratch") {
  const Tensor<f32> operand = random_tensor({1, 1, 20, 20});
  const Tensor<f32> out({1, 1, 20, 20});
  FakeCall call;
  call.is_out_of_memory = true;
  CHECK_FALSE(cpu::matmul(&call, {operand.input(), operand.input(), {out.view().data, {}}}));
}

}  // namespace
}  // namespace ingot::test
