// Convolution that reads its windows where they lie, in a padded copy of a few lines of the input.
#pragma once

#include "kernels/cpu/library/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

bool suits_bands(const Convolution& problem);
bool convolve_bands(rt::Call* call, const Convolution& problem, const Products& products);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
