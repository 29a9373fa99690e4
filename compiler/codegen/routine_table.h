// Where the wrapper puts its steps' code: the part of a target that the wrapper needs.
#pragma once

#include "compiler/codegen/routine.h"
#include "kernels/features.h"

namespace ingot::codegen {

class RoutineTable {
 public:
  RoutineTable() = default;
  RoutineTable(const RoutineTable&) = delete;
  RoutineTable& operator=(const RoutineTable&) = delete;
  virtual ~RoutineTable() = default;

  // Generates the routine, unless an equal one exists, and returns its place in the table.
  virtual int add(const Routine& routine) = 0;
  virtual size_t routine_count() const = 0;

  // One compilation of all routines. Its source defines `extern const rt::Routine ingot::routines_TAG[]`.
  struct Build {
    std::string name;  // What `model_target` gives.
    std::string tag;
    Features needs;  // Of the host's processor.
  };
  virtual std::vector<Build> builds() const = 0;  // Best first.

  // Lines for the top of the wrapper. They bring into namespace ingot the scalar functions that Printer
  // calls, and
  //   bool fetch(rt::Call*, void* host, const void* device, int bytes);
  //   bool pace_queue(rt::Call*);  // Before each turn of a loop.
  //   constexpr const rt::Device* program_device;
  virtual std::string wrapper_prologue() const = 0;
};

}  // namespace ingot::codegen
