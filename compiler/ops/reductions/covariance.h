// Covariances and correlations.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// One for each observation.
struct ObservationWeights {
  std::optional<Tensor> frequency = {};
  std::optional<Tensor> importance = {};
};

// Of the rows of [variables, observations], in a compute type. `correction` lessens the count.
Tensor covariance(Tensor x, Expr correction, const ObservationWeights& given = {});

Tensor correlation(Tensor covariances);

}  // namespace ingot
