// Clang: from source to LLVM IR. Only the toolchain includes this.
#pragma once

#include <memory>

#include "compiler/toolchain/compile.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace ingot::toolchain {

// Clang's unoptimised IR. Throws an InternalError with the diagnostics.
std::unique_ptr<llvm::Module> translate(const Source& source, llvm::LLVMContext& context);

}  // namespace ingot::toolchain
