// Kernels round to nearest, keep denormals and never trap, whatever the host has set for its thread.
#pragma once

#include "kernels/types.h"

namespace ingot::rt {

// Gives the thread the default environment while it lives, and then the one that it had, flags included.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() : previous_(read()) {
    if ((previous_ & ~exception_flags) != default_controls) write(default_controls);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() {
    if (read() != previous_) write(previous_);
  }

 private:
#ifdef __aarch64__
  // FPCR, and FPSR in the upper half.
  using Bits = u64;
  static constexpr Bits exception_flags = ~Bits{0} << 32;
  static constexpr Bits default_controls = 0;

  static Bits read() { return __builtin_arm_rsr64("fpcr") | __builtin_arm_rsr64("fpsr") << 32; }
  static void write(Bits bits) {
    if (__builtin_arm_rsr64("fpcr") != (bits & ~exception_flags))
      __builtin_arm_wsr64("fpcr", bits & ~exception_flags);
    __builtin_arm_wsr64("fpsr", bits >> 32);
  }
#else
  // Of MXCSR, which is slow to write.
  using Bits = u32;
  static constexpr u32 exception_flags = 0x3f;
  static constexpr u32 default_controls = 0x1f80;

  static u32 read() { return __builtin_ia32_stmxcsr(); }
  static void write(u32 bits) { __builtin_ia32_ldmxcsr(bits); }
#endif

  Bits previous_;
};

}  // namespace ingot::rt
