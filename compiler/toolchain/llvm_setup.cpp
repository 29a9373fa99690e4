#include "compiler/toolchain/llvm_setup.h"

#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>

#include <cstdio>
#include <cstdlib>

#include "compiler/support/error.h"

namespace ingot::toolchain {
namespace {

// LLVM is built without exceptions, so there is no way back from here. The status is the command line's.
template <int status>
void exit_with(void* prefix, const char* reason, bool /*wants_report*/) {
  std::fprintf(stderr, "ingot: %s: %s\n", static_cast<const char*>(prefix), reason);
  std::_Exit(status);
}

std::shared_mutex& initialised_llvm() {
  static std::shared_mutex mutex;
  static std::once_flag once;
  std::call_once(once, [] {
    static char fatal[] = "internal error in LLVM";
    static char exhausted[] = "out of memory";
    llvm::install_fatal_error_handler(exit_with<70>, fatal);
    llvm::install_bad_alloc_error_handler(exit_with<1>, exhausted);
    for (const auto initialise :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC,
          LLVMInitializeX86AsmPrinter, LLVMInitializeX86AsmParser, LLVMInitializeAArch64TargetInfo,
          LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter,
          LLVMInitializeAArch64AsmParser})
      initialise();
  });
  return mutex;
}

}  // namespace

std::shared_lock<std::shared_mutex> share_llvm() { return std::shared_lock(initialised_llvm()); }

std::unique_lock<std::shared_mutex> own_llvm() { return std::unique_lock(initialised_llvm()); }

void check(llvm::Error error) {
  if (error) throw InternalError(llvm::toString(std::move(error)));
}

}  // namespace ingot::toolchain

#if __has_feature(address_sanitizer)
// LLVM's inline allocators poison their slabs here, and its prebuilt code hands them out still poisoned.
extern "C" const char* __asan_default_options() { return "allow_user_poisoning=0"; }
#endif
