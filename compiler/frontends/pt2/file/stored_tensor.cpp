// Checks and gathers stored tensors.
#include "compiler/frontends/pt2/file/stored_tensor.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "compiler/frontends/pt2/limits.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {

void StridedLayout::validate() const {
  if (sizes.size() > limits::rank)
    throw UserError("its rank is {}, above the limit of {}", sizes.size(), limits::rank);
  bool is_valid = sizes.size() == strides.size() && offset >= 0;
  // Doubles cannot overflow here, and are exact below the limit.
  double elements = 1;
  auto reach = static_cast<double>(offset);
  for (size_t i = 0; is_valid && i < sizes.size(); ++i) {
    is_valid = sizes[i] >= 0 && strides[i] >= 0;
    const auto size = static_cast<double>(std::max<int64_t>(sizes[i], 1));
    elements *= size;
    reach += (size - 1) * static_cast<double>(strides[i]);
  }
  if (!is_valid) throw UserError("its sizes, strides or offset are invalid");
  if (std::max(elements, reach) > static_cast<double>(limits::elements)) {
    throw UserError("it has more than {} elements", limits::elements);
  }
}

int64_t StridedLayout::count() const {
  int64_t elements = 1;
  for (const int64_t size : sizes) elements *= size;
  return elements;
}

int64_t StridedLayout::span() const {
  if (count() == 0) return 0;
  int64_t last = 0;
  for (size_t i = 0; i < sizes.size(); ++i) last += (sizes[i] - 1) * strides[i];
  return last + 1;
}

bool StridedLayout::is_row_major() const {
  const StridedLayout flat = merged();
  return count() == 0 || flat.strides.empty() || flat.strides == std::vector<int64_t>{1};
}

StridedLayout StridedLayout::merged() const {
  StridedLayout result;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    int64_t extent = 0;
    int64_t count = 0;
    if (!result.sizes.empty() && !__builtin_mul_overflow(sizes[i], strides[i], &extent) &&
        result.strides.back() == extent && !__builtin_mul_overflow(result.sizes.back(), sizes[i], &count)) {
      result.sizes.back() = count;
      result.strides.back() = strides[i];
    } else {
      result.sizes.push_back(sizes[i]);
      result.strides.push_back(strides[i]);
    }
  }
  return result;
}

StridedLayout StridedLayout::compacted() const {
  std::vector<size_t> moving;  // A broadcast axis keeps its place.
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (strides[axis] != 0) moving.push_back(axis);
  }
  std::ranges::sort(moving, {}, [&](size_t axis) { return std::tuple(strides[axis], sizes[axis], ~axis); });
  StridedLayout result{sizes, strides};
  int64_t stride = 1;
  for (size_t place = sizes.size(), next = 0; place-- > 0;) {
    const size_t axis = strides[place] == 0 ? place : moving[next++];
    if (sizes[axis] != 1) result.strides[axis] = stride;
    stride *= sizes[axis];
  }
  return result;
}

void check_bounds(const StoredTensor& tensor, const Bytes& storage) {
  tensor.layout.validate();
  if (tensor.layout.count() == 0) return;
  if (storage.size() == 0) {
    throw UserError("it has no data. Export the model with real weights, not fake or meta tensors");
  }
  const size_t end = (tensor.layout.offset + tensor.layout.span()) * byte_size(tensor.dtype);
  if (end > storage.size())
    throw UserError("it reaches byte {} of a storage of {} bytes", end, storage.size());
}

Bytes spanned_bytes(const StoredTensor& tensor, const Bytes& storage) {
  check_bounds(tensor, storage);
  if (tensor.layout.count() == 0) return Bytes(std::string());
  const size_t width = byte_size(tensor.dtype);
  return storage.slice(tensor.layout.offset * width, tensor.layout.span() * width);
}

Bytes dense_bytes(const StoredTensor& tensor, const Bytes& storage) {
  Bytes spanned = spanned_bytes(tensor, storage);
  if (tensor.layout.is_row_major()) return spanned;
  const StridedLayout layout = tensor.layout.merged();
  const size_t width = byte_size(tensor.dtype);
  const size_t size = layout.count() * width;
  if (size > limits::free_bytes + limits::growth * spanned.size()) {
    throw UserError("it expands {} bytes to {}, which is above the limit", spanned.size(), size);
  }
  std::string dense(size, '\0');
  std::vector<int64_t> index(layout.sizes.size());
  int64_t source = 0;
  for (size_t target = 0; target < size; target += width) {
    std::memcpy(&dense[target], spanned.data() + source * width, width);
    for (size_t axis = index.size(); axis-- > 0;) {
      source += layout.strides[axis];
      if (++index[axis] < layout.sizes[axis]) break;
      source -= layout.sizes[axis] * layout.strides[axis];
      index[axis] = 0;
    }
  }
  return Bytes(std::move(dense));
}

std::optional<DType> dtype_named(std::string_view name) {
  for (int code = 0; code < static_cast<int>(DType::index); ++code) {
    if (name_of(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

}  // namespace ingot::pt2
