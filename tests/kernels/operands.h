// Random strided operands for the library's kernels, and the check of a result against a reference.
#pragma once

#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>

#include "kernels/cpu/library.h"
#include "tests/kernels/fake_runtime.h"

namespace ingot::test {

using Sizes = std::array<i64, 4>;

// How a tensor lies in memory.
struct Layout {
  std::array<int, 4> order{0, 1, 2, 3};  // The dimensions, outermost first.
  i64 gap = 0;                           // Unused elements after each run of each dimension.
  int broadcast = 0;                     // Bit i gives dimension i the stride 0.
  i64 step = 1;                          // The innermost stride.
};

template <class T>
class Tensor {
 public:
  explicit Tensor(const Sizes& sizes, const Layout& layout = {}) {
    i64 stride = layout.step, last = 0;
    bool is_empty = false;
    for (int i = 3; i >= 0; --i) {
      const int axis = layout.order[i];
      view_.sizes[axis] = sizes[axis];
      view_.strides[axis] = (layout.broadcast >> axis & 1) != 0 ? 0 : stride;
      if (view_.strides[axis] != 0) stride = stride * sizes[axis] + layout.gap;
      last += (sizes[axis] - 1) * view_.strides[axis];
      is_empty |= sizes[axis] == 0;
    }
    bytes_ = std::make_unique<FencedBytes>(is_empty ? 0 : (last + 1) * sizeof(T));
    view_.data = reinterpret_cast<T*>(bytes_->data());
  }

  T& operator()(i64 a, i64 b, i64 c, i64 d) const {
    return view_
        .data[a * view_.strides[0] + b * view_.strides[1] + c * view_.strides[2] + d * view_.strides[3]];
  }
  [[nodiscard]] const cpu::View<T>& view() const { return view_; }
  [[nodiscard]] cpu::View<const T> input() const { return __builtin_bit_cast(cpu::View<const T>, view_); }
  [[nodiscard]] const FencedBytes& bytes() const { return *bytes_; }

 private:
  cpu::View<T> view_{};
  std::unique_ptr<FencedBytes> bytes_;
};

template <class Body>
void for_each_index(const Sizes& sizes, const Body& body) {
  for (i64 a = 0; a < sizes[0]; ++a) {
    for (i64 b = 0; b < sizes[1]; ++b) {
      for (i64 c = 0; c < sizes[2]; ++c) {
        for (i64 d = 0; d < sizes[3]; ++d) body(a, b, c, d);
      }
    }
  }
}

// Uniform in [-1, 1]. The gaps hold NaNs.
inline Tensor<f32> random_tensor(const Sizes& sizes, const Layout& layout = {}) {
  static std::minstd_rand generator;  // NOLINT(cert-msc32-c,cert-msc51-cpp): tests repeat.
  std::uniform_real_distribution<f32> uniform(-1, 1);
  Tensor<f32> tensor(sizes, layout);
  for_each_index(sizes, [&](i64 a, i64 b, i64 c, i64 d) { tensor(a, b, c, d) = uniform(generator); });
  return tensor;
}

// Packs `count` matrices, one after the other.
inline Tensor<f32> packed(i64 count, i64 depth, i64 columns,
                          const std::function<f32(i64, i64, i64)>& element) {
  const Sizes sizes{count, (columns + cpu::panel_width - 1) / cpu::panel_width, depth, cpu::panel_width};
  Tensor<f32> panels(sizes);
  for_each_index(sizes, [&](i64 matrix, i64 panel, i64 k, i64 lane) {
    const i64 column = panel * cpu::panel_width + lane;
    panels(matrix, panel, k, lane) = column < columns ? element(matrix, k, column) : 0;
  });
  return panels;
}

inline bool is_close(f32 actual, f64 expected, f64 tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  return actual == expected || std::abs(actual - expected) <= tolerance;
}

// Runs `kernel` with and without an epilogue and with several thread counts. All must give the same bits.
inline void check_result(i64 rows, i64 columns, const std::function<f64(i64, i64)>& expected,
                         const std::function<f64(i64)>& row_tolerance,
                         const std::function<bool(rt::Call*, const cpu::Result&)>& kernel) {
  struct Sink {
    Tensor<f32> out;
    mutable i64 delivered = 0;
  };
  const auto deliver = [](const void* closure, const f32* block, i64 stride, i64 top, i64 bottom, i64 left,
                          i64 right) {
    const auto& sink = *static_cast<const Sink*>(closure);
    for (i64 row = top; row < bottom; ++row, block += stride, sink.delivered += right - left) {
      std::memcpy(&sink.out(0, 0, row, left), block, (right - left) * sizeof(f32));
    }
  };
  const Tensor<f32> first({1, 1, rows, columns});
  FakeCall alone;
  REQUIRE(kernel(&alone, {first.view().data, {}}));
  i64 wrong = 0;
  for_each_index({1, 1, rows, columns}, [&](i64, i64, i64 row, i64 column) {
    wrong += is_close(first(0, 0, row, column), expected(row, column), row_tolerance(row)) ? 0 : 1;
  });
  CHECK(wrong == 0);
  CHECK(first.bytes().is_intact_before());
  for (const int threads : {1, 2, 7}) {
    CAPTURE(threads);
    const Sink sink{Tensor<f32>({1, 1, rows, columns})};
    const bool is_direct = threads == 2;
    FakeCall call(threads);
    REQUIRE(kernel(&call, {is_direct ? sink.out.view().data : nullptr, {deliver, &sink}}));
    CHECK(sink.delivered == (is_direct ? 0 : rows * columns));
    CHECK(std::memcmp(sink.out.view().data, first.view().data, first.bytes().size()) == 0);
  }
}

}  // namespace ingot::test
