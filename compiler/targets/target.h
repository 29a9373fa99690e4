// A kind of device, with the machines of it that one library is built for. It holds everything that differs
// between devices, and collects the library's routines.
#pragma once

#include "compiler/codegen/routine_table.h"
#include "compiler/schedule/schedule.h"
#include "compiler/targets/options.h"
#include "compiler/toolchain/link.h"

namespace ingot {

// Receives a generated file, for --emit-source.
using KeepSource = std::function<void(const std::string& name, const std::string& text)>;

class Target : public codegen::RoutineTable {
 public:
  const Machines& machines() const { return machines_; }

  // Fastest first.
  virtual Implementations implementations() const = 0;

  // Its own passes, on either side of selecting the kernels.
  virtual void before_selection(Graph& /*graph*/) const {}
  virtual void after_selection(Graph& /*graph*/) const {}

  virtual ScheduleOptions schedule_options() const { return {}; }

  // Compiles the routines and the wrapper.
  virtual toolchain::Code compile(std::string wrapper, const KeepSource& keep) = 0;

 protected:
  explicit Target(Machines machines) : machines_(std::move(machines)) {}

 private:
  Machines machines_;
};

// For a library that is kept, or only for this process, which needs no code that its processor cannot run.
enum class Audience : uint8_t { anyone, this_process };

std::unique_ptr<Target> make_target(const TargetOptions& options, Audience audience = Audience::anyone);

// For work that the compiler itself runs once, whatever the library's target is.
std::unique_ptr<Target> make_host_target();

}  // namespace ingot
