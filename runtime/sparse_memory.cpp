#include "runtime/sparse_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace ingot::rt {
namespace {

// Tells which of this process's pages were never touched. Without /proc, any may have been.
class PageMap {
 public:
  PageMap() : file_(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) {}
  PageMap(const PageMap&) = delete;
  PageMap& operator=(const PageMap&) = delete;
  ~PageMap() {
    if (file_ >= 0) close(file_);
  }

  // `page` counts from address 0, and rises from call to call.
  bool is_untouched(i64 page) {
    constexpr u64 present_or_swapped = u64{3} << 62;
    if (page >= first_ + batch) {
      first_ = page;
      is_known_ =
          pread(file_, entries_, sizeof entries_, page * static_cast<i64>(sizeof(u64))) == sizeof entries_;
    }
    return is_known_ && (entries_[page - first_] & present_or_swapped) == 0;
  }

 private:
  static constexpr i64 batch = 1024;
  int file_;
  i64 first_ = -batch;
  bool is_known_ = false;
  u64 entries_[batch] = {};
};

bool is_zero(const char* bytes, i64 count) {
  return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

}  // namespace

void* map_sparse(i64 bytes) {
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_NOHUGEPAGE);  // One position of a cache would fill a huge page for each head.
  return memory;
}

void unmap_sparse(char* memory, i64 bytes) {
  if (memory != nullptr) munmap(memory, bytes);
}

void clear_sparse(char* memory, i64 bytes) {
  if (madvise(memory, bytes, MADV_DONTNEED) != 0) memset(memory, 0, bytes);  // The host has locked its pages.
}

void copy_sparse(char* to, const char* from, i64 bytes) {
  clear_sparse(to, bytes);
  const i64 page = getpagesize();
  PageMap pages;
  for (i64 offset = 0; offset < bytes; offset += page) {
    if (!pages.is_untouched(reinterpret_cast<i64>(from + offset) / page) && !is_zero(from + offset, page))
      memcpy(to + offset, from + offset, page);
  }
}

}  // namespace ingot::rt
