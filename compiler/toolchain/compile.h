// Compiles C++ source to objects with the Clang that is linked in.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compiler/support/bytes.h"
#include "compiler/support/machine.h"

namespace ingot::toolchain {

enum class Optimisation : uint8_t {
  quick,  // For code that runs once or hardly at all: inlining and little else.
  full,   // Inlining, scalar and loop optimisation and unrolling, but no vectoriser.
};

// It may include "kernels/..." and "runtime/program.h", and no system header. INGOT_LEVEL is the
// machine's tag. Signed overflow wraps, any pointer may alias any other, floating-point operations
// are neither contracted nor reordered, and symbols are hidden.
struct Source {
  std::string name;  // For diagnostics.
  std::string text;
  const Machine* machine;
  Optimisation optimisation = Optimisation::full;
  bool includes_kernels = true;  // Then it starts from their precompiled header.
};

struct Object {
  std::string tag, architecture;  // The machine's.
  Bytes code;                     // A relocatable ELF file.
};

// Compiles the sources in parallel. The objects are in the same order, and depend on nothing but the
// sources. A source that does not compile is an InternalError with Clang's diagnostics.
std::vector<Object> compile(std::span<const Source> sources);

}  // namespace ingot::toolchain
