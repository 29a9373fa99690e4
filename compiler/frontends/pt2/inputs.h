// The caller's inputs, and everything that the file assumes about them.
#pragma once

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/frontends/pt2/sizes/symbols.h"

namespace ingot::pt2 {

// Adds the graph's inputs with guards on their sizes, and binds the file's symbols. The result has a slot
// for each of `program.user_inputs()`.
Slots declare_inputs(const ExportedProgram& program, bool has_exact_ranges, Builder& builder,
                     Symbols& symbols);

// For two inputs that were one tensor in the example. Tracing then reads only one of them for both.
void require_equal_inputs(const Alias& a, const Alias& b, const std::string& names);

// Adds the file's `guards_code`, except those on strides and storage.
void add_guards(const ExportedProgram& program, const Slots& inputs, Builder& builder);

}  // namespace ingot::pt2
