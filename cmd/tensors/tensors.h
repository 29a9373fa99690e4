// Tensors in host memory, and the formats of files that hold them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cmd/signature.h"
#include "compiler/frontends/pt2/file/saved_tensors.h"

namespace ingot::cmd {

using pt2::DenseTensor;
using pt2::NamedTensor;

// "f4" for float32, or empty for a type that NumPy lacks.
std::string numpy_code(DType type);

// Among the types that a tensor may have.
template <class Predicate>
const ElementType* find_type(Predicate matches) {
  for (const ElementType& row : element_types) {
    if (row.type != DType::index && matches(row)) return &row;
  }
  return nullptr;
}

// Nothing if a size is negative or the product overflows.
std::optional<size_t> byte_count(DType dtype, const std::vector<int64_t>& sizes);
inline size_t element_count(const DenseTensor& tensor) {
  return tensor.data.size() / byte_size(tensor.dtype);
}

std::string type_and_shape(const DenseTensor& tensor);  // "float32[2, 3]"
// A complex tensor as a real one with a last axis for the two parts, and any other as it is.
DenseTensor as_real(DenseTensor tensor);
// Exact for every real type: a long double has a 64-bit significand.
long double element_at(const DenseTensor& tensor, size_t index);
std::string format_element(const DenseTensor& tensor, size_t index);

// `path` is for messages.
std::vector<NamedTensor> parse_safetensors(const Bytes& file, const std::string& path);
void write_safetensors(const std::vector<NamedTensor>& tensors, const std::string& path);
bool is_npy(std::string_view file);
DenseTensor parse_npy(const Bytes& file, const std::string& path);
std::string npy_header(const DenseTensor& tensor);  // All that comes before the elements.
void write_npy(const DenseTensor& tensor, const std::string& path);
bool is_npz(const pt2::Zip& zip);
std::vector<NamedTensor> parse_npz(pt2::Zip& zip);
void write_npz(const std::vector<NamedTensor>& tensors, const std::string& path);

}  // namespace ingot::cmd
