#include "compiler/support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "compiler/support/error.h"

namespace ingot {
namespace {

[[noreturn]] void fail_to_read(const std::string& path) {
  throw UserError("cannot read '{}': {}", path, std::strerror(errno));
}

Bytes read_to_end(int descriptor, const std::string& path) {
  std::string content;
  char buffer[1 << 16];
  while (const ssize_t count = read(descriptor, buffer, sizeof buffer)) {
    if (count > 0) {
      content.append(buffer, count);
    } else if (errno != EINTR) {
      fail_to_read(path);
    }
  }
  return Bytes(std::move(content));
}

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

// Offers names beside `path` to `create` until one is free. Returns "" with errno set on another failure.
template <class Create>
std::string claim_name_beside(const std::string& path, Create create) {
  static std::atomic<unsigned> counter;
  while (true) {
    std::string name = fmt::format("{}.ingot-{}-{}.tmp", folder_of(path), getpid(), counter++);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return "";
  }
}

struct Mappings {
  std::mutex mutex;
  std::map<void*, size_t> sizes;
  size_t read_bytes = 0;
};

// Files may stay mapped until after static objects are gone.
Mappings& mappings() {
  static auto& all = *new Mappings;
  return all;
}

std::shared_ptr<void> own_mapping(void* data, size_t size) {
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes[data] = size;
  return {data, [size](void* mapped) {
            const std::scoped_lock later(mappings().mutex);
            mappings().sizes.erase(mapped);
            munmap(mapped, size);
          }};
}

}  // namespace

void note_reading(size_t bytes) {
  constexpr size_t most_held_bytes = size_t{64} << 20;
  Mappings& all = mappings();
  const std::scoped_lock lock(all.mutex);
  all.read_bytes += bytes;
  if (all.read_bytes < most_held_bytes) return;
  all.read_bytes = 0;
  for (const auto& [data, size] : all.sizes) madvise(data, size, MADV_DONTNEED);
}

Bytes map_file(const std::string& path) {
  // A pipe gives its content once, and a command may look at a file several times.
  thread_local std::map<std::string, Bytes> pipes;
  if (const auto found = pipes.find(path); found != pipes.end()) return found->second;

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_read(path);
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });

  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_to_read(path);
  if (S_ISDIR(status.st_mode)) throw UserError("cannot read '{}': it is a folder, not a file", path);
  if (S_ISFIFO(status.st_mode)) return pipes[path] = read_to_end(descriptor, path);
  if (!S_ISREG(status.st_mode)) throw UserError("cannot read '{}': it is a device, not a file", path);
  if (status.st_size == 0) return {};

  const auto size = static_cast<size_t>(status.st_size);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) fail_to_read(path);
  return {own_mapping(data, size), std::string_view(static_cast<const char*>(data), size)};
}

AtomicFile::AtomicFile(std::string path, Mode mode) : path_(std::move(path)), destination_(path_) {
  if (path_.empty()) throw UserError("cannot write a file whose name is empty");
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) throw UserError("cannot write '{}': it is a folder", path_);
    is_in_place_ = !S_ISREG(status.st_mode);
    if (char resolved[PATH_MAX]; realpath(path_.c_str(), resolved)) destination_ = resolved;
  }

  constexpr int flags = O_WRONLY | O_CLOEXEC;
  const mode_t permissions = mode == Mode::executable ? 0777 : 0666;
  if (is_in_place_) {
    descriptor_ = open(path_.c_str(), flags);
    if (descriptor_ < 0) fail();
    return;
  }
  // A file without a name leaves nothing behind after a kill. Naming it later needs /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(destination_).c_str(), flags | O_TMPFILE, permissions);
    if (descriptor_ >= 0) return;
  }
  temporary_ = claim_name_beside(destination_, [&](const char* name) {
    descriptor_ = open(name, flags | O_CREAT | O_EXCL, permissions);
    return descriptor_ >= 0;
  });
  if (descriptor_ < 0) fail();
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::append(std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(descriptor_, content.data(), content.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    content.remove_prefix(count);
    size_ += count;
  }
}

void AtomicFile::pad_to(uint64_t size) {
  INGOT_ASSERT(size >= size_);
  const std::string zeros(std::min<uint64_t>(size - size_, 1 << 16), '\0');
  // A long gap becomes a hole. Its end is still written, because seeking alone does not grow a file.
  if (const uint64_t tail = size - zeros.size(); tail > size_ && !is_in_place_) {
    if (lseek(descriptor_, static_cast<off_t>(tail), SEEK_SET) < 0) fail();
    size_ = tail;
  }
  while (size_ < size) append(std::string_view(zeros).substr(0, size - size_));
}

void AtomicFile::commit() {
  if (!is_in_place_ && temporary_.empty()) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
    temporary_ = claim_name_beside(destination_, [&](const char* name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
    if (temporary_.empty()) fail();
  }
  // Network file systems report a full disk only here.
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
  if (!is_in_place_ && rename(temporary_.c_str(), destination_.c_str()) != 0) fail();
  temporary_.clear();
}

void AtomicFile::fail() const { throw UserError("cannot write '{}': {}", path_, std::strerror(errno)); }

void write_file(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.append(content);
  file.commit();
}

}  // namespace ingot
