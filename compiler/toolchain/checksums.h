// What a library keeps after its weights and their seal, so that damage can be found without loading it.
#pragma once

#include "compiler/support/bytes.h"
#include "compiler/support/digests.h"

namespace ingot::toolchain {

struct Checksums {
  Checksum::Value code;
  Checksum::Value weights;  // With the seal.
};

// Of the sections that the loader needs and that `strip` and `patchelf` leave as they are.
Checksum::Value checksum_of_code(const Bytes& library, const std::string& path);

// Throws a UserError that says which part is damaged.
void verify_checksums(const Bytes& library, const std::string& path);

}  // namespace ingot::toolchain
