// When Jacobi's rotations stop, whether they are composed or a kernel makes them.
#pragma once

#include "kernels/types.h"

namespace ingot {

constexpr int jacobi_sweeps = 60;
constexpr f64 jacobi_noise = 0x1p-51;  // In the cosine between two columns, times the root of their length.
constexpr f64 jacobi_least_square = 1e-40;  // Beside a largest element of 1, a shorter column is zero.

}  // namespace ingot
