// A folder for a test's files, removed afterwards.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <string>

namespace ingot::testing {

class Scratch {
 public:
  Scratch() : folder_(std::filesystem::temp_directory_path() / "ingot test é XXXXXX") {
    mkdtemp(folder_.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::string operator/(const std::string& name) const { return folder_ + "/" + name; }
  auto file_count() const { return std::distance(std::filesystem::directory_iterator(folder_), {}); }

 private:
  std::string folder_;
};

}  // namespace ingot::testing
