// The part of the runtime that kernels call.
#include "tests/kernels/fake_runtime.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace ingot::test {
namespace {
constexpr i64 page = 4096;
constexpr char nan_byte = -1;
}  // namespace

FencedBytes::FencedBytes(i64 size) : mapped_((size / page + 2) * page), size_(size) {
  void* mapping = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<char*>(mapping);
  char* fence = mapping_ + mapped_ - page;
  mprotect(fence, page, PROT_NONE);
  std::memset(mapping_, nan_byte, fence - mapping_);
  data_ = fence - size;
}

FencedBytes::~FencedBytes() { munmap(mapping_, mapped_); }

bool FencedBytes::is_intact_before() const {
  return std::all_of(mapping_, data_, [](char byte) { return byte == nan_byte; });
}

}  // namespace ingot::test

namespace ingot::rt {

char* scratch(Call* call, i64 bytes) {
  auto& fake = *static_cast<test::FakeCall*>(call);
  if (fake.is_out_of_memory) return nullptr;
  if (!fake.scratch || fake.scratch->size() < bytes) {
    fake.scratch = std::make_unique<test::FencedBytes>((bytes + 63) / 64 * 64);
  }
  return fake.scratch->data();
}

bool keep_going_in_kernel(Call* /*call*/) { return true; }

bool parallel_for(Call* call, i64 count, i64 grain, Task task, const void* closure) {
  if (count == 0) return true;
  const i64 pieces = call->threads == 1 ? 1 : std::max<i64>(1, count / std::max<i64>(1, grain));
  static_cast<test::FakeCall*>(call)->parallel_loops += pieces > 1 ? 1 : 0;
  for (i64 piece = pieces - 1; piece >= 0; --piece) {
    const int worker = pieces == 1 ? 0 : call->threads - 1 - static_cast<int>(piece % call->threads);
    task(closure, count * piece / pieces, count * (piece + 1) / pieces, worker);
  }
  return true;
}

}  // namespace ingot::rt
