#include "cmd/report/roofs.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <future>
#include <map>

#include "cmd/cuda_driver.h"

namespace ingot::cmd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t turns = 1 << 16, chains = 12;  // Enough chains to hide the latency on four pipes.

// Each returns how much it did.
template <size_t Lanes>
struct Loops {
  using Floats = float __attribute__((ext_vector_type(Lanes)));

  [[gnu::always_inline]] static void keep(const std::array<Floats, chains>& sums) {
    [[maybe_unused]] volatile Floats kept;
#pragma unroll
    for (size_t chain = 0; chain < chains; ++chain) kept = sums[chain];
  }

  [[gnu::always_inline]] static double multiply(const std::vector<float>& numbers) {
    const Floats factor = numbers[0];
    std::array<Floats, chains> sums{};
#pragma unroll
    for (size_t chain = 0; chain < chains; ++chain) sums[chain] = numbers[chain];
    for (size_t turn = 0; turn < turns; ++turn) {
#pragma unroll
      for (size_t chain = 0; chain < chains; ++chain)
        sums[chain] = __builtin_elementwise_fma(factor, factor, sums[chain]);
    }
    keep(sums);
    return 2.0 * turns * chains * Lanes;
  }

  // Several streams at once, as kernels read: one alone does not keep the memory busy.
  [[gnu::always_inline]] static double read(const std::vector<float>& numbers) {
    const auto* vectors = reinterpret_cast<const Floats*>(__builtin_align_up(numbers.data(), sizeof(Floats)));
    const size_t length = (numbers.size() / Lanes - 1) / chains;
    std::array<Floats, chains> sums{};
    for (size_t i = 0; i < length; ++i) {
#pragma unroll
      for (size_t chain = 0; chain < chains; ++chain) sums[chain] += vectors[chain * length + i];
    }
    keep(sums);
    return static_cast<double>(length * chains * sizeof(Floats));
  }
};

using Loop = double (*)(const std::vector<float>&);

#ifdef __aarch64__
std::pair<Loop, Loop> loops_for(const std::string& /*level*/) { return {Loops<8>::multiply, Loops<4>::read}; }
#else
[[gnu::target("avx512f")]] double multiply_v4(const std::vector<float>& x) { return Loops<16>::multiply(x); }
[[gnu::target("avx512f")]] double read_v4(const std::vector<float>& x) { return Loops<16>::read(x); }
[[gnu::target("avx2,fma")]] double multiply_v3(const std::vector<float>& x) { return Loops<8>::multiply(x); }
[[gnu::target("avx2,fma")]] double read_v3(const std::vector<float>& x) { return Loops<8>::read(x); }

std::pair<Loop, Loop> loops_for(const std::string& level) {
  return level == "x86-64-v4" ? std::pair(&multiply_v4, &read_v4) : std::pair(&multiply_v3, &read_v3);
}
#endif

// All threads repeat the loop at once, each on `bytes` of its own.
double rate_of(Loop loop, size_t bytes, int threads) {
  std::vector<std::vector<float>> numbers(threads, std::vector<float>(bytes / sizeof(float), 1));
  const auto run = [&](const std::vector<float>& own, Clock::time_point end) {
    double amount = 0;
    while (Clock::now() < end) amount += loop(own);
    return amount;
  };
  double best = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Clock::time_point start = Clock::now();
    std::vector<std::future<double>> amounts;
    for (const auto& own : numbers)
      amounts.push_back(
          std::async(std::launch::async, run, std::cref(own), start + std::chrono::milliseconds(40)));
    double total = 0;
    for (auto& amount : amounts) total += amount.get();
    best = std::max(best, total / std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

Roofs measure_cpu_roofs(const std::string& level, int threads) {
  constexpr size_t in_cache = 200'000, beyond_cache = 400'000'000;
  const auto [multiply, read] = loops_for(level);
  return {{{"float32", rate_of(multiply, in_cache, threads)}},
          {{"L2 cache", rate_of(read, in_cache, threads)},
           {"memory", rate_of(read, beyond_cache / threads, threads)}},
          fmt::format("measured on {} threads", threads)};
}

Roofs nominal_gpu_roofs() {
  enum Attribute : uint8_t {
    kilohertz = 13,
    multiprocessors = 16,
    memory_kilohertz = 36,
    bus_bits = 37,
    major = 75,
    minor = 76
  };
  const auto ask = [](int attribute) {
    int device = 0, value = 0;
    call_driver("cuDeviceGet", &device, 0);
    call_driver("cuDeviceGetAttribute", &value, attribute, device);
    return value;
  };
  const int generation = 10 * ask(major) + ask(minor);
  const double cycles = ask(kilohertz) / 1e6 * ask(multiprocessors);
  Roofs roofs{{{"float32", cycles * 2 * (generation == 80 ? 64 : 128)}},
              {{"memory", 2 * (ask(memory_kilohertz) / 1e6) * ask(bus_bits) / 8}},
              "nominal, from the card's clocks"};
  // Multiply-adds in a cycle of one multiprocessor. Cards of one consumer generation differ.
  const std::map<int, int> tensor_rates{{80, 1024}, {90, 2048}, {100, 4096}};
  if (tensor_rates.contains(generation))
    roofs.flops.push_back({"16-bit tensor cores", cycles * 2 * tensor_rates.at(generation)});
  return roofs;
}

}  // namespace ingot::cmd
