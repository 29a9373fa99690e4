#include "compiler/support/dtype.h"

#include "compiler/support/error.h"

namespace ingot {

int byte_size(DType type) {
  INGOT_ASSERT(bit_width(type) % 8 == 0);
  return bit_width(type) / 8;
}

}  // namespace ingot
