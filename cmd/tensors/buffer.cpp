#include "cmd/tensors/buffer.h"

#include <cstdlib>
#include <cstring>

#include "cmd/cuda_driver.h"

namespace ingot::cmd {

Buffer::Buffer(size_t bytes, bool is_on_gpu) : capacity_(bytes), is_on_gpu_(is_on_gpu) {
  void* data = nullptr;
  if (is_on_gpu) {
    enter_primary_context();
    call_driver("cuMemAlloc_v2", &data, bytes + 1);
    data_.reset(data, driver_function<void*>("cuMemFree_v2"));
    return;
  }
  if (posix_memalign(&data, 64, bytes + 1) != 0) throw std::bad_alloc();
  data_.reset(data, free);
}

void Buffer::copy(void* to, const void* from, size_t bytes) const {
  if (bytes == 0) return;
  if (is_on_gpu_) {
    call_driver("cuMemcpy", to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

void Buffer::write(std::string_view content) const { copy(data(), content.data(), content.size()); }

std::string Buffer::read(size_t bytes) const {
  std::string content(bytes, '\0');
  copy(content.data(), data(), bytes);
  return content;
}

void wait_for_gpu() {
  static const auto synchronize = (enter_primary_context(), driver_function<>("cuCtxSynchronize"));
  check_driver(synchronize(), "cuCtxSynchronize");
}

}  // namespace ingot::cmd
