// Memory on the host or on the first GPU, for the tensors of `run` and `bench`.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace ingot::cmd {

class Buffer {
 public:
  Buffer() = default;
  Buffer(size_t bytes, bool is_on_gpu);

  void* data() const { return data_.get(); }
  size_t capacity() const { return capacity_; }
  void write(std::string_view content) const;
  std::string read(size_t bytes) const;

 private:
  void copy(void* to, const void* from, size_t bytes) const;

  std::shared_ptr<void> data_;
  size_t capacity_ = 0;
  bool is_on_gpu_ = false;
};

void wait_for_gpu();

}  // namespace ingot::cmd
