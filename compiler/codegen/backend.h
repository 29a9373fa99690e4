// What the wrapper needs of a device's code generator.
#pragma once

#include "compiler/codegen/routine.h"

namespace ingot::codegen {

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  // Generates the routine, unless an equal one exists, and returns its place in the table of routines.
  virtual int add(const Routine& routine) = 0;
  virtual size_t routine_count() const = 0;

  // The values of rt::Hardware that there is code for, best first. For each, the back end's source defines
  // `extern const rt::Routine ingot::routines_HARDWARE[]`.
  virtual std::vector<std::string> hardware() const = 0;

  // Lines for the top of the wrapper. They define, in namespace ingot,
  //   bool fetch(rt::Call*, void* host, const void* device, int bytes);
  //   constexpr const rt::Device* program_device;
  virtual std::string wrapper_prologue() const = 0;
};

}  // namespace ingot::codegen
