// The benchmark's memory, threads and clock, and the machine's ceilings.
#include "tests/benchmarks/harness.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <new>

#include "kernels/cpu/vector.h"
#include "runtime/machine/machine.h"

namespace ingot::benchmark {
namespace {

using Floats = cpu::Vec<f32>;
constexpr i64 huge_page = 2 << 20;

void keep(Floats value) { asm volatile("" : : "v"(value)); }

}  // namespace

Memory::Memory(i64 floats) : size_(floats) {
  const i64 bytes = (floats * static_cast<i64>(sizeof(f32)) / huge_page + 1) * huge_page;
  data_ = static_cast<f32*>(std::aligned_alloc(huge_page, bytes));
  if (data_ == nullptr) throw std::bad_alloc();
  madvise(data_, bytes, MADV_HUGEPAGE);
  for (i64 i = 0; i < floats; ++i) {
    data_[i] = static_cast<f32>(static_cast<i32>(static_cast<u32>(i) * 2654435761U)) * 0x1p-32F;
  }
}

Memory::~Memory() { std::free(data_); }

f32* Memory::take(i64 floats) {
  if (taken_ + floats > size_) taken_ = 0;
  f32* part = data_ + taken_;
  taken_ += (floats + 15) / 16 * 16;
  return part;
}

Machine::Machine(int thread_count) : rt::Call{}, scratch(i64{thread_count + 4} << 20) {
  threads = thread_count;
  if (!pool.open(threads)) throw std::bad_alloc();
}

f64 best_time(f64 budget, const std::function<void()>& work) {
  const auto now = [] { return static_cast<f64>(rt::monotonic_ns()) * 1e-9; };
  const f64 deadline = now() + budget;
  f64 best = INFINITY;
  for (int runs = 0; runs < 3 || now() < deadline; ++runs) {
    const f64 start = now();
    work();
    best = std::min(best, now() - start);
  }
  return best;
}

f64 measure_fma_rate(Machine& machine, f64 budget) {
  constexpr i64 steps = 100'000, chains = 12;
  const rt::Task task = [](const void*, i64 begin, i64 end, int) {
    Floats sums[chains];
    for (i64 i = 0; i < chains; ++i) sums[i] = static_cast<f32>(begin + i);
    const Floats factor = static_cast<f32>(end) * 1e-3F;
    for (i64 step = 0; step < steps * (end - begin); ++step) {
      for (Floats& sum : sums) sum = cpu::fma(factor, factor, sum);
    }
    for (const Floats& sum : sums) keep(sum);
  };
  const f64 time = best_time(budget, [&] { rt::parallel_for(&machine, machine.threads, 1, task, nullptr); });
  return 2.0 * steps * chains * cpu::lanes * machine.threads / time;
}

f64 measure_read_bandwidth(Machine& machine, Memory& memory, f64 budget) {
  // One core reads fastest with a few streams, each prefetched.
  constexpr i64 streams = 4, stream_floats = 256 << 10, line = 16, distance = 256;
  const rt::Task task = [](const void* data, i64 begin, i64 end, int) {
    Floats sums[streams] = {};
    for (i64 part = begin; part < end; ++part) {
      const f32* first = static_cast<const f32*>(data) + part * streams * stream_floats;
      for (const f32* at = first; at < first + stream_floats; at += line) {
        for (i64 i = 0; i < streams; ++i) {
          __builtin_prefetch(at + i * stream_floats + distance);
          sums[i] += cpu::load(at + i * stream_floats, cpu::Full{});
        }
      }
    }
    for (const Floats& sum : sums) keep(sum);
  };
  const i64 parts = std::min(i64{machine.threads} * 2, memory.size() / (streams * stream_floats));
  const i64 floats = parts * streams * stream_floats;
  const f64 time =
      best_time(budget, [&] { rt::parallel_for(&machine, parts, 1, task, memory.take(floats)); });
  return static_cast<f64>(floats * sizeof(f32)) / time;
}

}  // namespace ingot::benchmark

namespace ingot::rt {

char* scratch(Call* call, i64 bytes) {
  const benchmark::Memory& memory = static_cast<benchmark::Machine*>(call)->scratch;
  if (bytes > memory.size() * static_cast<i64>(sizeof(f32))) std::abort();
  return reinterpret_cast<char*>(memory.data());
}

bool keep_going_in_kernel(Call* /*call*/) { return true; }

bool parallel_for(Call* call, i64 count, i64 grain, Task task, const void* closure) {
  const i64 pieces = std::min(count / grain, i64{call->threads} * 16);
  if (pieces <= 1 || call->threads == 1) {
    task(closure, 0, count, 0);
  } else {
    static_cast<benchmark::Machine*>(call)->pool.run(
        {task, closure, count / pieces, static_cast<i32>(count % pieces), static_cast<i32>(pieces)},
        static_cast<benchmark::Machine*>(call)->caller);
  }
  return true;
}

}  // namespace ingot::rt
