// Convolutions against loops in double precision.
#include "tests/kernels/operands.h"

namespace ingot::test {
namespace {

using Pair = std::array<i64, 2>;

struct Case {
  Sizes input;
  i64 filters;
  Pair size{3, 3}, stride{1, 1}, padding{1, 1}, dilation{1, 1};
  i64 groups = 1;
  Layout layout{};
  i64 more_padding = 0;  // After the last element only.
};

cpu::Window window_of(const Case& c) {
  cpu::Window window{};
  for (int axis = 0; axis < 2; ++axis) {
    window.size[axis] = c.size[axis];
    window.stride[axis] = c.stride[axis];
    window.padding[axis] = c.padding[axis];
    window.dilation[axis] = c.dilation[axis];
    const i64 room = c.input[axis + 1] + 2 * c.padding[axis] + c.more_padding;
    window.output[axis] = (room - (c.size[axis] - 1) * c.dilation[axis] - 1) / c.stride[axis] + 1;
  }
  return window;
}

struct Problem {
  explicit Problem(const Case& of)
      : c(of),
        window(window_of(c)),
        channels(c.input[3] / c.groups),
        depth(c.size[0] * c.size[1] * channels),
        input(random_tensor(c.input, c.layout)),
        weights(random_tensor({c.filters, c.size[0], c.size[1], channels})) {}

  [[nodiscard]] f64 expected(i64 row, i64 filter) const {
    const i64 line = row / window.output[1], first_channel = filter / (c.filters / c.groups) * channels;
    f64 sum = 0;
    for_each_index({1, 1, c.size[0], c.size[1]}, [&](i64, i64, i64 i, i64 j) {
      const i64 y = line % window.output[0] * c.stride[0] - c.padding[0] + i * c.dilation[0];
      const i64 x = row % window.output[1] * c.stride[1] - c.padding[1] + j * c.dilation[1];
      if (y < 0 || y >= c.input[1] || x < 0 || x >= c.input[2]) return;
      for (i64 k = 0; k < channels; ++k)
        sum += f64{input(line / window.output[0], y, x, first_channel + k)} * weights(filter, i, j, k);
    });
    return sum;
  }

  void check(f64 tolerance, const std::function<bool(rt::Call*, const cpu::Result&)>& kernel) const {
    INFO(c.input[1], "x", c.input[2], "x", c.input[3], " to ", c.filters, ", window ", c.size[0], "x",
         c.size[1]);
    check_result(
        c.input[0] * window.output[0] * window.output[1], c.filters,
        [&](i64 row, i64 filter) { return expected(row, filter); },
        [&](i64) { return tolerance * std::sqrt(depth); }, kernel);
  }

  [[nodiscard]] Tensor<f32> panels() const {
    const i64 filters = c.filters / c.groups;
    return packed(c.groups, depth, filters, [&](i64 group, i64 k, i64 filter) {
      return (&weights(group * filters + filter, 0, 0, 0))[k];
    });
  }

  Case c;
  cpu::Window window;
  i64 channels, depth;
  Tensor<f32> input, weights;
};

TEST_CASE("convolution") {
  const Case cases[] = {
      {{2, 9, 11, 5}, 19},
      {{1, 37, 40, 3}, 64, {7, 7}, {2, 2}, {3, 3}},
      {{2, 32, 33, 3}, 16, {3, 3}, {2, 2}},
      {{1, 32, 48, 3}, 40, {16, 16}, {16, 16}, {0, 0}},
      {{2, 14, 13, 130}, 70},
      {{2, 9, 9, 40}, 130, {3, 3}, {2, 2}},
      {{2, 9, 9, 70}, 130, {1, 1}, {2, 2}, {0, 0}},
      {{2, 8, 7, 40}, 24, {1, 1}, {1, 1}, {0, 0}},
      {{2, 8, 7, 40}, 24, {1, 1}, {2, 2}, {0, 0}},
      {{2, 8, 7, 40}, 1, {1, 1}, {2, 3}, {0, 0}},
      {{2, 8, 7, 4}, 24, {1, 1}, {1, 1}, {1, 2}},
      {.input = {2, 8, 7, 4}, .filters = 5, .size = {1, 1}, .padding = {0, 0}, .more_padding = 1},
      {.input = {2, 8, 7, 4}, .filters = 5, .size = {2, 4}, .padding = {0, 1}, .more_padding = 1},
      {{2, 12, 13, 6}, 9, {3, 2}, {2, 1}, {4, 5}, {2, 3}},
      {{2, 12, 13, 24}, 36, {3, 3}, {1, 1}, {1, 1}, {1, 1}, 4},
      {{2, 12, 13, 6}, 12, {3, 3}, {1, 2}, {1, 1}, {1, 1}, 6},
      {{2, 5, 5, 8}, 8, {1, 1}, {1, 1}, {0, 0}, {1, 1}, 2},
      {{3, 1, 500, 10}, 20, {1, 9}, {1, 4}, {0, 4}},
      {{1, 2, 1, 3}, 4, {5, 5}, {1, 1}, {6, 6}},
      {.input = {2, 9, 8, 5}, .filters = 7, .layout = {.gap = 2}},
      {.input = {2, 9, 8, 5}, .filters = 7, .layout = {.order = {2, 1, 0, 3}}},
      {.input = {2, 9, 8, 5}, .filters = 7, .layout = {.broadcast = 0b101}},
      {{3, 30, 31, 48}, 48, {3, 3}, {1, 1}, {1, 1}, {1, 1}, 3},
      {{2, 23, 41, 36}, 3, {3, 4}, {2, 2}, {5, 3}, {2, 3}},
      {{2, 2, 700, 12}, 20, {2, 5}, {1, 2}, {1, 30}},
      {.input = {2, 9, 18, 20}, .filters = 7, .layout = {.gap = 2}, .more_padding = 3},
      {{1, 7, 15, 11}, 5, {2, 3}, {2, 1}, {3, 1}, {2, 1}},
      {{1, 3, 43, 128}, 35, {1, 3}, {1, 1}, {0, 0}},
      {.input = {2, 9, 21, 40}, .filters = 22, .groups = 2, .layout = {.order = {0, 3, 1, 2}}},
      {.input = {2, 3, 2, 17}, .filters = 7, .stride = {2, 2}, .layout = {.order = {0, 3, 1, 2}, .gap = 1}},
      {.input = {1, 1, 900, 16},
       .filters = 7,
       .size = {1, 5},
       .padding = {0, 2},
       .layout = {.order = {0, 3, 1, 2}}},
      {.input = {0, 9, 8, 16}, .filters = 7, .layout = {.order = {0, 3, 1, 2}}},
      {{0, 9, 8, 5}, 7},
      {{2, 9, 8, 0}, 7},
      {{2, 9, 8, 5}, 0},
  };
  for (const Case& c : cases) {
    const Problem p(c);
    const Tensor<f32> panels = p.panels();
    p.check(3e-6, [&](rt::Call* call, const cpu::Result& result) {
      return cpu::convolution(call,
                              {p.input.input(), panels.view().data, c.filters, c.groups, p.window, result});
    });
  }
}

TEST_CASE("depthwise convolution") {
  const Case cases[] = {
      {{2, 9, 37, 16}, 16},
      {{2, 9, 37, 19}, 19, {3, 3}, {2, 2}},
      {{1, 7, 7, 600}, 600, {5, 5}, {1, 1}, {2, 2}},
      {{2, 9, 60, 5}, 5, {5, 5}, {2, 2}, {2, 2}},
      {{1, 14, 30, 24}, 24, {7, 7}, {1, 1}, {3, 3}},
      {{1, 14, 90, 9}, 9, {2, 3}, {3, 3}, {5, 4}, {2, 3}},
      {{2, 1, 50, 40}, 40, {1, 4}, {1, 1}, {0, 3}},
      {{2, 1, 700, 40}, 40, {1, 31}, {1, 1}, {0, 15}},
      {{1, 2, 1, 3}, 3, {3, 3}, {1, 1}, {6, 6}},
      {.input = {2, 9, 30, 12},
       .filters = 12,
       .layout = {.order = {2, 1, 0, 3}, .gap = 1},
       .more_padding = 1},
      {{1, 9, 30, 20}, 20, {9, 9}, {1, 1}, {4, 4}},
      {{1, 9, 30, 20}, 20, {2, 13}, {1, 1}, {0, 6}},
      {{1, 3, 70, 20}, 20, {1, 15}, {1, 2}, {0, 7}},
      {{0, 9, 8, 5}, 5},
  };
  for (Case c : cases) {
    c.groups = c.filters;
    const Problem p(c);
    const Sizes sizes{1, c.size[0], c.size[1], c.filters};
    const Tensor<f32> weights(sizes);
    for_each_index(sizes, [&](i64, i64 y, i64 x, i64 k) { weights(0, y, x, k) = p.weights(k, y, x, 0); });
    p.check(1e-6, [&](rt::Call* call, const cpu::Result& result) {
      return cpu::depthwise_convolution(call, {p.input.input(), weights.view().data, p.window, result});
    });
  }
}

void check_along_rows(Case c, decltype(cpu::row_convolution) kernel) {
  c.layout = {.order = {0, 3, 1, 2}, .gap = 1};
  const Problem p(c);
  const Sizes sizes{c.filters, p.channels, c.size[0], c.size[1]};
  const Tensor<f32> weights(sizes);
  for_each_index(sizes, [&](i64 f, i64 k, i64 y, i64 x) { weights(f, k, y, x) = p.weights(f, y, x, k); });
  const cpu::View<const f32> input = p.input.input();
  const i64 height = p.window.output[0], width = p.window.output[1];
  INFO(c.input[1], "x", c.input[2], "x", c.input[3]);
  check_result(
      c.input[0] * c.filters * height, width,
      [&](i64 row, i64 x) {
        return p.expected((row / height / c.filters * height + row % height) * width + x,
                          row / height % c.filters);
      },
      [&](i64) { return 1e-6 * std::sqrt(p.depth); },
      [&](rt::Call* call, const cpu::Result& result) {
        return kernel(call, {.input = input.data,
                             .sizes = {c.input[0], c.input[3], 1, c.input[1], c.input[2]},
                             .strides = {input.strides[0], input.strides[3], 0, input.strides[1], 1},
                             .weights = weights.view().data,
                             .filters = c.filters,
                             .groups = c.groups,
                             .window = {1, c.size[0], c.size[1]},
                             .padding = {0, c.padding[0], c.padding[1]},
                             .output = {1, height, width},
                             .stride = {1, c.stride[0], c.stride[1]},
                             .dilation = {1, c.dilation[0], c.dilation[1]},
                             .result = result});
      });
}

TEST_CASE("convolution along rows") {
  const Case cases[] = {
      {{2, 9, 37, 3}, 8},
      {.input = {2, 61, 300, 4}, .filters = 8, .size = {7, 5}, .padding = {3, 2}, .groups = 4},
      {.input = {1, 30, 64, 6},
       .filters = 3,
       .size = {5, 2},
       .dilation = {1, 9},
       .groups = 3,
       .more_padding = 2},
      {{1, 40, 33, 1}, 1, {10, 1}, {1, 1}, {0, 0}},
      {{2, 1, 5000, 2}, 3, {1, 31}, {1, 1}, {0, 15}},
      {{1, 3, 130, 2}, 2, {2, 4}, {1, 1}, {0, 3}},
      {{1, 2, 1, 3}, 3, {3, 3}, {1, 1}, {6, 400}},
      {{0, 9, 8, 5}, 5},
      {{2, 9, 8, 0}, 5},
  };
  for (const Case& c : cases) {
    check_along_rows(c, cpu::row_convolution);
    check_along_rows(c, cpu::tap_table_convolution);
  }
}

TEST_CASE("a table of taps takes any stride and dilation") {
  const Case cases[] = {
      {{2, 31, 37, 3}, 13, {3, 3}, {2, 2}},
      {.input = {1, 50, 700, 4},
       .filters = 28,
       .size = {7, 5},
       .stride = {3, 2},
       .padding = {3, 2},
       .groups = 4},
      {{1, 40, 45, 2}, 5, {3, 4}, {1, 1}, {5, 9}, {4, 7}},
      {{1, 40, 95, 2}, 2, {5, 7}, {4, 6}, {2, 3}, {2, 4}},
      {{2, 1, 9000, 3}, 7, {1, 41}, {1, 4}, {0, 20}},
      {{1, 1, 3000, 1}, 1, {1, 3}, {1, 1}, {0, 512}, {1, 512}},
      {{1, 20, 50, 200}, 4, {1, 1}, {2, 3}, {0, 0}},
      {.input = {1, 5, 4, 2},
       .filters = 3,
       .size = {2, 2},
       .stride = {5, 5},
       .padding = {7, 90},
       .more_padding = 3},
  };
  for (const Case& c : cases) check_along_rows(c, cpu::tap_table_convolution);
}

}  // namespace
}  // namespace ingot::test
