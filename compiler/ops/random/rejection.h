// Distributions that are drawn by trying until a proposal is accepted. Parameters and results are float64.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Logarithms, since small concentrations give draws below any float.
Tensor random_log_gammas(Tensor concentrations);

Tensor random_poissons(Tensor rates);
Tensor random_binomials(Tensor trials, Tensor chances);

}  // namespace ingot
