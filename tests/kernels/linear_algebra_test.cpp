// The factorisations stay inside their memory, and give the same bits on any threads. The Python tests hold
// their values against eager's.
#include "kernels/cpu/linear_algebra.h"

#include <algorithm>

#include "tests/kernels/operands.h"

namespace ingot::cpu {
namespace {

struct Shapes {
  i64 count, rows, columns;
};
constexpr Shapes all_shapes[] = {{3, 1, 1},   {2, 0, 3},   {2, 3, 0},     {0, 4, 4},    {40, 9, 9},
                                 {2, 17, 50}, {2, 50, 17}, {1, 230, 201}, {2, 205, 260}};

template <class T>
class Numbers {
 public:
  explicit Numbers(i64 count) : bytes_(count * i64{sizeof(T)}) {}
  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(bytes_.data()); }
  [[nodiscard]] std::string_view bits() const { return {bytes_.data(), static_cast<size_t>(bytes_.size())}; }
  [[nodiscard]] bool is_whole() const {
    return bytes_.is_intact_before() &&
           std::none_of(data(), data() + bytes_.size() / sizeof(T), [](T x) { return std::isnan(x); });
  }

 private:
  test::FencedBytes bytes_;
};

// With a heavy diagonal, and symmetric where it is square.
template <class T>
void fill(const Numbers<T>& x, Shapes shapes) {
  test::for_each_index({1, shapes.count, shapes.rows, shapes.columns}, [&](i64, i64 matrix, i64 i, i64 j) {
    const f64 noise = std::sin(static_cast<f64>((i + 1) * (j + 1) + matrix));
    x.data()[(matrix * shapes.rows + i) * shapes.columns + j] =
        noise + (i == j ? static_cast<f64>(shapes.rows) : 0);
  });
}

template <class A, class B = A>
void check(std::array<i64, 3> sizes, const auto& kernel) {
  std::string first;
  for (const int threads : {1, 7}) {
    const Numbers<A> a(sizes[0]);
    const Numbers<B> b(sizes[1]), c(sizes[2]);
    test::FakeCall call(threads);
    REQUIRE(kernel(&call, a.data(), b.data(), c.data()));
    CHECK((a.is_whole() && b.is_whole() && c.is_whole()));
    const std::string bits = std::string(a.bits()).append(b.bits()).append(c.bits());
    if (threads == 1) first = bits;
    CHECK(first.compare(bits) == 0);
  }
}

TEST_CASE_TEMPLATE("factorisations keep to their memory, on any threads", T, f32, f64) {
  for (const auto [count, rows, columns] : all_shapes) {
    const i64 steps = std::min(rows, columns), all = count * rows * columns, squares = count * rows * rows;
    const Numbers<T> oblong(all), square(squares);
    fill(oblong, {count, rows, columns}), fill(square, {count, rows, rows});
    check<T, i64>({all, count * steps, count * rows}, [&](rt::Call* call, T* out, i64* pivots, i64* order) {
      return lu_factor<T>(call, {count, rows, columns, oblong.data(), out, pivots}) &&
             row_order(call, {count, steps, rows, pivots, order});
    });
    check<T>({squares, all, all}, [&](rt::Call* call, T* factor, T* lower, T* upper) {
      return cholesky<T>(call, {count, rows, square.data(), factor}) &&
             solve_triangular<T>(call,
                                 {count, rows, columns, square.data(), oblong.data(), lower, false, false}) &&
             solve_triangular<T>(call,
                                 {count, rows, columns, square.data(), oblong.data(), upper, true, false});
    });
    check<T>({all, count * steps, all}, [&](rt::Call* call, T* out, T* found_scales, T* reflected) {
      return householder_factor<T>(call, {count, rows, columns, oblong.data(), out, found_scales}) &&
             reflect<T>(call,
                        {count, steps, rows, columns, out, found_scales, oblong.data(), reflected, true});
    });
  }
}

TEST_CASE("spectra keep to their memory, on any threads") {
  for (const auto [count, rows, columns] : all_shapes) {
    const Numbers<f64> oblong(count * rows * columns), square(count * rows * rows);
    fill(oblong, {count, rows, columns}), fill(square, {count, rows, rows});
    check<f64>({count * rows, count * rows * rows, count * rows},
               [&](rt::Call* call, f64* values, f64* vectors, f64* alone) {
                 return symmetric_eigensystem(call, {count, rows, square.data(), values, vectors}) &&
                        symmetric_eigensystem(call, {count, rows, square.data(), alone});
               });
    for (const bool is_full : {false, true}) {
      const i64 steps = std::min(rows, columns);
      check<f64>({count * steps, count * rows * (is_full ? rows : steps),
                  count * columns * (is_full ? columns : steps)},
                 [&](rt::Call* call, f64* values, f64* left, f64* right) {
                   return singular_system(
                       call, {count, rows, columns, oblong.data(), values, left, right, is_full});
                 });
    }
  }
}

}  // namespace
}  // namespace ingot::cpu
