#include "runtime/tensors.h"

#include "kernels/element_types.h"

namespace ingot::rt {
namespace {

void append_type(Report& report, IngotDataType type) {
  const char* const families[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
  const char* name = nullptr;
  for (const ElementType& row : element_types) {
    if (name == nullptr && static_cast<int>(row.encoding) == type.code && row.bits == type.bits)
      name = row.name;
  }
  if (name != nullptr) {
    report.append("%s", name);
  } else if (type.bits == 0) {
    report.append("of a type that no model takes");
  } else if (type.code < INGOT_TYPE_BOOL) {
    report.append("%s%d", families[type.code], type.bits);
  } else {
    report.append("DLPack type %d of %d bits", type.code, type.bits);
  }
  if (type.lanes != 1) report.append(" with %d lanes", type.lanes);
}

void append_device(Report& report, IngotDevice device) {
  switch (device.device_type) {
    case INGOT_DEVICE_CPU: report.append("cpu"); break;
    case INGOT_DEVICE_CUDA: report.append("cuda:%d", device.device_id); break;
    default: report.append("DLPack device %d", device.device_type);
  }
}

i64 magnitude(i64 value) { return value < 0 ? -value : value; }

// Addresses [begin, end).
struct Span {
  i64 begin;
  i64 end;
};

// What a nonempty tensor covers. A nonzero `period` leaves out the axes whose strides it divides.
Span span_of(const IngotTensor& tensor, i64 period) {
  const i64 start = reinterpret_cast<i64>(address_of(tensor));
  Span span{start, start + element_bytes(tensor)};
  i64 dense_stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    const i64 stride =
        (tensor.strides != nullptr ? tensor.strides[axis] : dense_stride) * element_bytes(tensor);
    dense_stride *= tensor.shape[axis];
    if (period != 0 && stride % period == 0) continue;
    (stride < 0 ? span.begin : span.end) += stride * (tensor.shape[axis] - 1);
  }
  return span;
}

// Whether two tensors take turns within each `period` bytes, as the columns of a matrix do.
bool interleave(const IngotTensor& first, const IngotTensor& second, i64 period) {
  const Span one = span_of(first, period);
  const Span other = span_of(second, period);
  const i64 distance = ((other.begin - one.begin) % period + period) % period;
  return one.end - one.begin <= distance && distance + (other.end - other.begin) <= period;
}

}  // namespace

i64 dense_bytes(const i64* sizes, int rank, int element_bytes) {
  i64 bytes = element_bytes;
  bool is_empty = false;
  for (int axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0) {
      is_empty = true;
    } else if (sizes[axis] < 0 || __builtin_mul_overflow(bytes, sizes[axis], &bytes)) {
      return -1;
    }
  }
  return is_empty ? 0 : bytes;
}

bool check_tensor(const IngotTensor& tensor, DType type, int rank, const char* role, const char* name,
                  Report& report) {
  const IngotDataType wanted = data_type_of(type);
  if (tensor.dtype.code != wanted.code || tensor.dtype.bits != wanted.bits || tensor.dtype.lanes != 1) {
    report.fail(INGOT_REFUSED, "%s %s is ", role, name);
    append_type(report, tensor.dtype);
    report.append(" but must be ");
    append_type(report, wanted);
    return false;
  }
  if (tensor.ndim != rank) {
    return report.fail(INGOT_REFUSED, "%s %s has rank %d but must have rank %d", role, name, tensor.ndim,
                       rank);
  }
  if (rank > 0 && tensor.shape == nullptr)
    return report.fail(INGOT_REFUSED, "%s %s has a null shape", role, name);
  if (dense_bytes(tensor) >= 0) return true;
  report.fail(INGOT_REFUSED, "%s %s has a negative or overflowing size: ", role, name);
  report.append_shape(tensor.shape, rank);
  return false;
}

bool check_device(const IngotTensor& tensor, IngotDevice device, const char* role, const char* name,
                  Report& report) {
  constexpr int pinned_host = 3;
  constexpr int cuda_managed = 13;
  const int type = tensor.device.device_type;
  if (device.device_type == INGOT_DEVICE_CPU && (type == INGOT_DEVICE_CPU || type == pinned_host))
    return true;
  if (type == device.device_type && tensor.device.device_id == device.device_id) return true;
  if (type == cuda_managed && device.device_type == INGOT_DEVICE_CUDA) return true;
  report.fail(INGOT_REFUSED, "%s %s is on ", role, name);
  append_device(report, tensor.device);
  report.append(" but must be on ");
  append_device(report, device);
  return false;
}

bool check_buffer(const IngotTensor& tensor, const i64* sizes, const char* role, const char* name,
                  Report& report) {
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] == sizes[axis]) continue;
    report.fail(INGOT_REFUSED, "%s %s has shape ", role, name);
    report.append_shape(tensor.shape, tensor.ndim);
    report.append(" but must have shape ");
    report.append_shape(sizes, tensor.ndim);
    return false;
  }
  if (dense_bytes(tensor) == 0) return true;
  if (tensor.data == nullptr) return report.fail(INGOT_REFUSED, "%s %s has null data", role, name);
  return is_dense(tensor) || report.fail(INGOT_REFUSED, "%s %s must be dense and row-major", role, name);
}

bool is_dense(const IngotTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  i64 expected = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

bool may_overlap_itself(const IngotTensor& tensor) {
  if (dense_bytes(tensor) == 0 || is_dense(tensor)) return false;
  // Each axis must step over all that the axes with smaller strides reach.
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const i64 stride = magnitude(tensor.strides[axis]);
    i64 reach = 0;
    for (int other = 0; other < tensor.ndim; ++other) {
      const i64 inner = magnitude(tensor.strides[other]);
      if (other != axis && inner <= stride) reach += inner * (tensor.shape[other] - 1);
    }
    if (stride <= reach) return true;
  }
  return false;
}

bool may_overlap(const IngotTensor& first, const IngotTensor& second) {
  if (dense_bytes(first) == 0 || dense_bytes(second) == 0) return false;
  const Span one = span_of(first, 0);
  const Span other = span_of(second, 0);
  if (one.end <= other.begin || other.end <= one.begin) return false;
  const IngotTensor& strided = is_dense(first) ? second : first;
  for (int axis = 0; strided.strides != nullptr && axis < strided.ndim; ++axis) {
    const i64 period = magnitude(strided.strides[axis]) * element_bytes(strided);
    if (period != 0 && interleave(first, second, period)) return false;
  }
  return true;
}

StridedCopy plan_copy(const IngotTensor& tensor, char* dense, Direction direction) {
  StridedCopy copy{};
  const bool is_to_dense = direction == Direction::to_dense;
  copy.to = is_to_dense ? dense : address_of(tensor);
  copy.from = is_to_dense ? address_of(tensor) : dense;
  copy.element_bytes = element_bytes(tensor);
  i64* const given_strides = is_to_dense ? copy.from_strides : copy.to_strides;
  i64* const dense_strides = is_to_dense ? copy.to_strides : copy.from_strides;
  // Every axis kept has a size of 2 or more and the product fits in 63 bits, so max_rank is enough.
  i64 remaining = dense_bytes(tensor);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const i64 size = tensor.shape[axis];
    if (size == 1) continue;
    remaining /= size;
    const i64 stride = tensor.strides != nullptr ? tensor.strides[axis] * copy.element_bytes : remaining;
    if (copy.rank == 0 || given_strides[copy.rank - 1] != stride * size) copy.sizes[copy.rank++] = 1;
    copy.sizes[copy.rank - 1] *= size;
    given_strides[copy.rank - 1] = stride;
    dense_strides[copy.rank - 1] = remaining;
  }
  if (copy.rank == 0) {
    copy.rank = 1;
    copy.sizes[0] = 1;
  }
  return copy;
}

}  // namespace ingot::rt
