#include "compiler/support/error.h"

namespace ingot {

void fail_internally(const char* what, const char* file, int line) {
  throw InternalError(fmt::format("{} ({}:{})", what, file, line));
}

}  // namespace ingot
