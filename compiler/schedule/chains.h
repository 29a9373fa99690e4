// Finds steps that can run together a few lines of an image at a time, as runtime/chains.cpp does.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// Sets Step::link. What a chain reads again and again fits in `cache_bytes`.
void find_chains(Program& program, int64_t cache_bytes);

}  // namespace ingot
