// Reading files by mapping them, and writing them so that a failure loses nothing.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "compiler/support/bytes.h"

namespace ingot {

// The content of a file or a pipe. Throws a UserError that names the path and the cause.
Bytes map_file(const std::string& path);

// Counts bytes that may have come from mapped files. Now and then it unmaps their pages, which stay in the
// page cache, so that a pass over a model's weights does not hold them all. Any thread may call it.
void note_reading(size_t bytes);

// A file that appears at `path`, whole, on `commit`. Until then an older file there stays as it is, and
// afterwards processes that have it open still see the old content. Failures are UserErrors.
class AtomicFile {
 public:
  enum class Mode : uint8_t { data, executable };

  explicit AtomicFile(std::string path, Mode mode = Mode::data);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view content);
  // Appends zeros until the file has `size` bytes.
  void pad_to(uint64_t size);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;         // As the user gave it.
  std::string destination_;  // With a symbolic link resolved.
  std::string temporary_;    // Empty while the file has no name.
  int descriptor_ = -1;
  bool is_in_place_ = false;  // A device or pipe, such as /dev/null, which must not be replaced.
  uint64_t size_ = 0;
};

// Replaces the file at `path` atomically.
void write_file(const std::string& path, std::string_view content);

}  // namespace ingot
