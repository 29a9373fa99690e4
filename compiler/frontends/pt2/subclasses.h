// Weights that are tensor subclasses, as quantisation leaves them. They are read as data, and never run.
#pragma once

#include "compiler/frontends/pt2/file/archive.h"

namespace ingot::pt2 {

// Makes a weight of each field that the program reads. Where it hands over a whole subclass instead, spells
// out what the classes that ingot knows would do. Any other such weight is refused when it is loaded.
void flatten_subclasses(ExportedProgram& program, Archive& archive);

}  // namespace ingot::pt2
