// Measures the machine's FMA rate and read bandwidth, and the library's kernels as a share of them.
// Usage: ingot_kernel_benchmark_v3 [THREADS [FILTER [SECONDS_PER_ROW]]]; without THREADS, one and then all.
#define FMT_HEADER_ONLY
#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/cpu/library.h"
#include "kernels/cpu/vector.h"
#include "runtime/threads/processors.h"
#include "tests/benchmarks/harness.h"

namespace ingot::benchmark {
namespace {

using Input = cpu::View<const f32>;

struct Operands {
  Memory weights{i64{64} << 20};  // Far more than a cache holds.
  Memory input{i64{4} << 20};
  Memory output{i64{4} << 20};
  // Not the weights' own facts, which changes the results but not the times.
};

struct Row {
  std::string name;
  i64 multiply_adds;
  i64 weight_floats;  // Read from main memory in each run.
  std::function<void(rt::Call*, Operands&)> run;
};

Input dense(const f32* data, i64 a, i64 b, i64 c, i64 d) {
  return {data, {a, b, c, d}, {b * c * d, c * d, d, 1}};
}

// Adds a bias and stores, as a linear layer does.
struct AddBias {
  f32* out;
  const f32* bias;
  i64 width;

  [[nodiscard]] cpu::Result result() const { return {nullptr, {apply, this, {out}}}; }

  static void apply(const void* closure, const f32* block, i64 stride, i64 top, i64 bottom, i64 left,
                    i64 right) {
    const auto [out, bias, width] = *static_cast<const AddBias*>(closure);
    for (i64 row = top; row < bottom; ++row, block += stride) {
      const auto add = [&](i64 j, auto span) {
        cpu::store(out + row * width + j, cpu::load(block + j - left, span) + cpu::load(bias + j, span),
                   span);
      };
      i64 j = left;
      for (; j + cpu::lanes <= right; j += cpu::lanes) add(j, cpu::Full{});
      if (j < right) add(j, cpu::Tail{right - j});
    }
  }
};

i64 padded(i64 columns) { return (columns + cpu::panel_width - 1) / cpu::panel_width * cpu::panel_width; }

enum class Weights : u8 { in_memory, in_cache };

Row linear(i64 rows, i64 depth, i64 columns, Weights where = Weights::in_memory) {
  const bool is_cached = where == Weights::in_cache;
  const i64 floats = depth * padded(columns);
  return {fmt::format("linear {}x{}x{}{}", rows, depth, columns, is_cached ? " cached" : ""),
          rows * depth * columns, is_cached ? 0 : floats, [=](rt::Call* call, Operands& o) {
            const AddBias epilogue{o.output.data(), o.input.data(), columns};
            cpu::matmul_packed(
                call, {dense(o.input.data(), 1, 1, rows, depth),
                       is_cached ? o.weights.data() : o.weights.take(floats), columns, epilogue.result()});
          }};
}

Row matmul(i64 batch, i64 rows, i64 depth, i64 columns, bool is_transposed) {
  return {
      fmt::format("matmul {} of {}x{}x{}{}", batch, rows, depth, columns, is_transposed ? " transposed" : ""),
      batch * rows * depth * columns, 0, [=](rt::Call* call, Operands& o) {
        Input right = dense(o.weights.data(), 1, batch, depth, columns);
        if (is_transposed) right.strides[2] = 1, right.strides[3] = depth;
        cpu::matmul(call, {dense(o.input.data(), 1, batch, rows, depth), right, {o.output.data(), {}}});
      }};
}

cpu::Window square_window(i64 side, i64 size, i64 stride) {
  const i64 output = (side - 1) / stride + 1;
  return {{size, size}, {stride, stride}, {size / 2, size / 2}, {1, 1}, {output, output}};
}

Row convolution(i64 batch, i64 side, i64 channels, i64 filters, i64 size, i64 stride) {
  const cpu::Window window = square_window(side, size, stride);
  const i64 depth = size * size * channels, floats = depth * padded(filters);
  return {fmt::format("conv {}x{}/{} {}x{}x{}x{} to {}", size, size, stride, batch, side, side, channels,
                      filters),
          batch * window.output[0] * window.output[1] * depth * filters, floats,
          [=](rt::Call* call, Operands& o) {
            const AddBias epilogue{o.output.data(), o.input.data(), filters};
            cpu::convolution(call, {dense(o.input.data(), batch, side, side, channels),
                                    o.weights.take(floats), filters, 1, window, epilogue.result()});
          }};
}

// It is credited with the operations of the direct way.
Row depthwise(i64 side, i64 channels, i64 size, i64 stride) {
  const cpu::Window window = square_window(side, size, stride);
  return {fmt::format("depthwise {}x{}/{} {}x{}x{}", size, size, stride, side, side, channels),
          window.output[0] * window.output[1] * size * size * channels, 0, [=](rt::Call* call, Operands& o) {
            const AddBias epilogue{o.output.data(), o.input.data(), channels};
            cpu::depthwise_convolution(call, {dense(o.input.data(), 1, side, side, channels),
                                              o.weights.data(), window, epilogue.result()});
          }};
}

// Queries, keys and values are the thirds of one product's rows. A causal mask halves the operations counted.
Row attention(i64 batch, i64 heads, i64 queries, i64 keys, i64 features, bool is_causal) {
  return {fmt::format("attention {}x{} of {}x{}x{}{}", batch, heads, queries, keys, features,
                      is_causal ? " causal" : ""),
          batch * heads * queries * keys * features * (is_causal ? 1 : 2), 0,
          [=](rt::Call* call, Operands& o) {
            const i64 width = heads * features;
            const auto third = [&](i64 index, i64 rows) {
              return Input{o.input.data() + index * width,
                           {batch, heads, rows, features},
                           {keys * 3 * width, features, 3 * width, 1}};
            };
            const cpu::View<f32> result{
                o.output.data(), {batch, heads, queries, features}, {queries * width, features, width, 1}};
            cpu::attention(call,
                           {third(0, queries), third(1, keys), third(2, keys), result, {}, {}, 1, is_causal});
          }};
}

std::vector<Row> all_rows() {
  return {
      linear(1024, 1024, 1024),
      linear(512, 768, 3072),
      linear(512, 3072, 768),
      linear(256, 576, 1536),
      linear(1024, 384, 384),
      linear(1024, 1536, 384),
      linear(197, 768, 768),
      linear(64, 768, 3072),
      linear(32, 768, 3072),
      linear(32, 3072, 768),
      linear(16, 768, 3072),
      linear(12, 384, 1536),
      linear(6, 768, 3072),
      linear(4, 768, 3072),
      linear(2, 768, 3072),
      linear(1, 512, 3072),
      linear(1, 1536, 512),
      linear(1, 256, 256, Weights::in_cache),
      linear(32, 256, 256, Weights::in_cache),
      linear(1000, 64, 256, Weights::in_cache),
      linear(1000, 256, 10, Weights::in_cache),
      linear(1024, 512, 1, Weights::in_cache),
      matmul(1, 1024, 1024, 1024, false),
      matmul(1, 1024, 1024, 1024, true),
      matmul(1, 1, 1024, 1024, false),
      matmul(1, 1, 1024, 1024, true),
      matmul(1024, 27, 32, 27, true),
      convolution(1, 224, 3, 64, 7, 2),
      convolution(1, 224, 3, 16, 3, 2),
      convolution(1, 112, 16, 64, 1, 1),
      convolution(1, 56, 72, 24, 1, 1),
      convolution(4, 56, 64, 256, 1, 1),
      convolution(4, 56, 256, 64, 1, 1),
      convolution(1, 14, 1024, 256, 1, 1),
      convolution(1, 7, 512, 2048, 1, 1),
      convolution(1, 56, 64, 64, 3, 1),
      convolution(1, 56, 128, 128, 3, 2),
      convolution(1, 14, 256, 256, 3, 1),
      convolution(1, 7, 512, 512, 3, 1),
      depthwise(112, 16, 3, 1),
      depthwise(112, 64, 3, 2),
      depthwise(28, 120, 5, 1),
      depthwise(14, 672, 3, 1),
      depthwise(7, 960, 5, 1),
      attention(8, 12, 128, 128, 32, false),
      attention(2, 12, 197, 197, 64, false),
      attention(2, 12, 128, 128, 64, true),
      attention(1, 4, 1024, 1024, 128, true),
      attention(1, 12, 12, 12, 32, false),
      attention(1, 8, 1, 256, 64, false),
  };
}

void report(int threads, const std::string& filter, f64 budget, Operands& operands) {
  Machine machine(threads);
  const f64 fma_rate = measure_fma_rate(machine, budget);
  const f64 bandwidth = measure_read_bandwidth(machine, operands.weights, budget);
  fmt::print("threads: {}, FMA rate: {:.1f} GFLOP/s, read bandwidth: {:.1f} GB/s\n", threads, fma_rate / 1e9,
             bandwidth / 1e9);
  fmt::print("{:44}{:>10}{:>9}{:>7}{:>9}\n", "kernel", "us", "GFLOP/s", "of FMA", "of read");
  for (const Row& row : all_rows()) {
    if (row.name.find(filter) == std::string::npos) continue;
    const f64 time = best_time(budget, [&] { row.run(&machine, operands); });
    const f64 rate = 2 * static_cast<f64>(row.multiply_adds) / time;
    const f64 read_rate = static_cast<f64>(row.weight_floats * sizeof(f32)) / time;
    fmt::print("{:44}{:10.1f}{:9.1f}{:6.0f}%{:8.0f}%\n", row.name, time * 1e6, rate / 1e9,
               100 * rate / fma_rate, 100 * read_rate / bandwidth);
  }
}

}  // namespace
}  // namespace ingot::benchmark

int main(int count, char** arguments) try {
  using namespace ingot;  // NOLINT(google-build-using-namespace)
  std::vector<int> thread_counts{1, rt::default_thread_count()};
  if (count > 1) thread_counts = {std::clamp(std::stoi(arguments[1]), 1, rt::ThreadPool::max_threads)};
  benchmark::Operands operands;
  for (const int threads : thread_counts) {
    benchmark::report(threads, count > 2 ? arguments[2] : "", count > 3 ? std::stod(arguments[3]) : 0.1,
                      operands);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\nusage: %s [THREADS [FILTER [SECONDS_PER_ROW]]]\n", error.what(), arguments[0]);
  return 2;
}
