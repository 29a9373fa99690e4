// The proof that lets a server join requests along the first axis.
#pragma once

#include "compiler/graph/graph.h"

namespace ingot {

// Nothing, if it is proved that row r of every output is a function of row r of the inputs alone: not of
// the other rows, of their number, or of r. Otherwise, for people, what stopped the proof.
//
// The proof covers the calls that the guards accept and whose inputs all have equally many rows. A check on
// data then concerns one row, but a guard on sizes may accept the joined call and refuse a part of it.
std::optional<std::string> find_row_dependence(const Graph& graph);

}  // namespace ingot
