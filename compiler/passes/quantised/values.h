// Looks through maps at the values behind a tensor.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// `element` with the formulas of the maps that it loads in their place, and so on, up to a limit.
Expr through_maps(const Graph& graph, Expr element, const std::function<bool(const Node&)>& stops_at = {});

// The range of an integer, given the constants' values. Those of external weights are not known.
Interval range_by_value(const Graph& graph, Expr value);

// Element `position` of an integer constant.
int64_t integer_at(const Node& constant, int64_t position);

inline bool spans_at_most(Interval range, int64_t count) {
  return static_cast<double>(range.high) - static_cast<double>(range.low) < static_cast<double>(count);
}

}  // namespace ingot
