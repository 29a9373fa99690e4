// What the compiler adds to the table of element types.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/element_types.h"

namespace ingot {

int byte_size(DType type);  // Of one element, for a type of whole bytes. See storage_bytes for a tensor.
inline std::string_view name_of(DType type) { return element_type(type).name; }
inline std::string_view source_name_of(DType type) { return element_type(type).source_name; }

}  // namespace ingot
