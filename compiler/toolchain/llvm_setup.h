// LLVM's process-wide state, and its errors as ours. Only the toolchain includes this.
#pragma once

#include <llvm/Support/Error.h>

#include <mutex>
#include <shared_mutex>

namespace ingot::toolchain {

// Each initialises LLVM on first use. LLD resets LLVM's global options, so it must run alone.
std::shared_lock<std::shared_mutex> share_llvm();
std::unique_lock<std::shared_mutex> own_llvm();

// These turn a failure into an InternalError.
void check(llvm::Error error);

template <class T>
T check(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

}  // namespace ingot::toolchain
