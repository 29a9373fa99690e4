// A copy first moves its source's pages into a snapshot: a file in memory that never changes again. Both then
// map it privately, so the system copies a page when either writes it.
#include "runtime/sparse_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace ingot::rt {

struct Snapshot {
  int file;
  int users;
  i64 page_count;
  bool* has_page;
};

namespace {

// Each holds one of the host's file descriptors. Beyond these, a copy has pages of its own.
constexpr int most_snapshots = 128;
int open_snapshots = 0;

// Tells which pages of a range this process has written.
class PageMap {
 public:
  explicit PageMap(const char* start)
      : file_(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)),
        origin_(reinterpret_cast<i64>(start) / getpagesize()) {}
  PageMap(const PageMap&) = delete;
  PageMap& operator=(const PageMap&) = delete;
  ~PageMap() {
    if (file_ >= 0) close(file_);
  }

  bool is_readable() const { return file_ >= 0; }

  // Without /proc, any page may be.
  bool may_be_written(i64 page) {
    constexpr u64 present_or_swapped = u64{3} << 62, of_a_file = u64{1} << 61;
    if (page < first_ || page >= first_ + batch) {
      first_ = page;
      const i64 offset = (origin_ + page) * static_cast<i64>(sizeof(u64));
      is_known_ = pread(file_, entries_, sizeof entries_, offset) == sizeof entries_;
    }
    const u64 entry = entries_[page - first_];
    return !is_known_ || ((entry & present_or_swapped) != 0 && (entry & of_a_file) == 0);
  }

 private:
  static constexpr i64 batch = 1024;
  int file_;
  i64 origin_, first_ = -batch;
  bool is_known_ = false;
  u64 entries_[batch] = {};
};

bool is_zero(const char* bytes, i64 count) {
  return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

// What a piece of sparse memory holds.
class Pages {
 public:
  Pages(const char* data, i64 bytes, const Snapshot* snapshot)
      : data_(data), count_(bytes / size_), snapshot_(snapshot), map_(data) {}

  bool can_be_shared() const { return map_.is_readable(); }

  // Calls `visit(offset, bytes)` on each run of the pages that are not zeros, or else of those that may
  // differ from the snapshot.
  template <class Visit>
  void for_each_run(bool only_changed, Visit visit) {
    for (i64 first = 0, end = 0; first < count_; first = ++end) {
      while (end < count_ && is_wanted(end, only_changed)) ++end;
      if (end > first) visit(first * size_, (end - first) * size_);
    }
  }

 private:
  bool is_wanted(i64 page, bool only_changed) {
    const bool is_inherited = snapshot_ != nullptr && snapshot_->has_page[page];
    if (!map_.may_be_written(page)) return is_inherited && !only_changed;
    return (is_inherited && only_changed) || !is_zero(data_ + page * size_, size_);
  }

  const char* data_;
  i64 size_ = getpagesize(), count_;
  const Snapshot* snapshot_;
  PageMap map_;
};

void release(Snapshot* snapshot) {
  if (snapshot == nullptr || __atomic_sub_fetch(&snapshot->users, 1, __ATOMIC_ACQ_REL) > 0) return;
  if (snapshot->file >= 0) close(snapshot->file);
  free(snapshot);
  __atomic_sub_fetch(&open_snapshots, 1, __ATOMIC_RELAXED);
}

// Null if the system has no room for one.
Snapshot* take_snapshot(const char* data, i64 bytes, Pages& pages) {
  rlimit file_size{};  // A file that passes this limit ends the process.
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < static_cast<u64>(bytes))
    return nullptr;
  const i64 page = getpagesize();
  auto* snapshot = static_cast<Snapshot*>(calloc(1, sizeof(Snapshot) + bytes / page));
  if (snapshot == nullptr) return nullptr;
  *snapshot = {.file = -1, .users = 1, .has_page = reinterpret_cast<bool*>(snapshot + 1)};
  if (__atomic_add_fetch(&open_snapshots, 1, __ATOMIC_RELAXED) <= most_snapshots)
    snapshot->file = static_cast<int>(syscall(SYS_memfd_create, "ingot state", MFD_CLOEXEC));
  bool is_whole = snapshot->file >= 0 && ftruncate(snapshot->file, bytes) == 0;
  pages.for_each_run(false, [&](i64 offset, i64 count) {
    is_whole = is_whole && pwrite(snapshot->file, data + offset, count, offset) == count;
    memset(snapshot->has_page + offset / page, 1, count / page);
    snapshot->page_count += count / page;
  });
  if (is_whole) return snapshot;
  release(snapshot);
  return nullptr;
}

char* map_privately(i64 bytes, const Snapshot* snapshot) {
  const int flags = MAP_PRIVATE | MAP_NORESERVE | (snapshot == nullptr ? MAP_ANONYMOUS : 0);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, snapshot ? snapshot->file : -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_NOHUGEPAGE);  // One position of a cache would fill a huge page for each head.
  return static_cast<char*>(memory);
}

}  // namespace

char* SparseMemory::map(i64 bytes) {
  const i64 page = getpagesize();
  bytes_ = (bytes + page - 1) / page * page;
  return data_ = map_privately(bytes_, nullptr);
}

void SparseMemory::unmap() {
  if (data_ != nullptr) munmap(data_, bytes_);
  release(snapshot_);
}

// Mapping elsewhere first leaves the old pages whole if there is no room.
bool SparseMemory::lay_over(Snapshot* snapshot) const {
  char* fresh = map_privately(bytes_, snapshot);
  if (fresh == nullptr) return false;
  if (mremap(fresh, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, data_) == MAP_FAILED) {
    munmap(fresh, bytes_);
    return false;
  }
  if (snapshot != nullptr) __atomic_add_fetch(&snapshot->users, 1, __ATOMIC_RELAXED);
  release(std::exchange(snapshot_, snapshot));
  return true;
}

void SparseMemory::clear() {
  // Advice fails where the host has locked its pages.
  if (snapshot_ != nullptr ? lay_over(nullptr) : madvise(data_, bytes_, MADV_DONTNEED) == 0) return;
  Pages(data_, bytes_, snapshot_).for_each_run(false, [&](i64 at, i64 count) {
    memset(data_ + at, 0, count);
  });
}

void SparseMemory::copy_from(const SparseMemory& source) {
  // Fewer bytes are not worth a file, and nor is a small change to the last snapshot.
  constexpr i64 least_shared_bytes = 64 << 10, tolerated_share = 8;
  pthread_mutex_lock(&source.copying_);
  Pages before(source.data_, bytes_, source.snapshot_);
  i64 changed = 0;
  before.for_each_run(true, [&](i64 /*offset*/, i64 count) { changed += count; });
  const i64 inherited = source.snapshot_ != nullptr ? source.snapshot_->page_count * getpagesize() : 0;
  if (before.can_be_shared() && changed >= least_shared_bytes && changed * tolerated_share > inherited) {
    Snapshot* snapshot = take_snapshot(source.data_, bytes_, before);
    if (snapshot != nullptr && source.lay_over(snapshot)) changed = 0;
    release(snapshot);
  }
  const bool shares = source.snapshot_ != nullptr && lay_over(source.snapshot_);
  if (!shares) clear();
  if (!shares || changed > 0) {
    Pages(source.data_, bytes_, source.snapshot_).for_each_run(shares, [&](i64 at, i64 count) {
      memcpy(data_ + at, source.data_ + at, count);
    });
  }
  pthread_mutex_unlock(&source.copying_);
}

}  // namespace ingot::rt
