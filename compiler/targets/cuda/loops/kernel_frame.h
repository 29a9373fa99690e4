// What every generated kernel has, whatever its form: parameters, checks, and the wait for its inputs.
#pragma once

#include "compiler/targets/cuda/loops/stage_printer.h"
#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {

struct KernelJob {
  RoutineSource& source;
  Kernel kernel;
  std::map<BufferId, std::string> more_buffers;  // By the names of the host's pointers.
};

class KernelFrame {
 public:
  KernelFrame(const KernelJob& job, const std::string& bounds, std::vector<Parameter> more = {});

  StagePrinter& stage_printer() { return stage_printer_; }
  const std::string& place() const { return opened_.place; }

  // A nonnegative value that the thread computes once.
  Expr define(const std::string& name, const std::string& value, int64_t highest = Interval::highest);

  // Only weights may be read before `await_inputs`.
  bool is_weight(BufferId buffer) const;
  // `start_loads` may print loads, which are then in flight while the kernel asks whether the call has
  // failed.
  void await_inputs(const std::function<void()>& start_loads = {});

  // Declares a stage's accumulators, and returns the statements by which `team` finishes them.
  std::vector<std::string> begin_totals(const Stage& stage, int lanes);
  std::string next_total(int ahead) const;

  // Closes the kernel and prints its launch. `shape` is a cuda::Launch, or what another `launcher` takes.
  void launch(const std::string& shape, std::string_view launcher = "launch");

 private:
  std::vector<Parameter> parameters_with(std::vector<Parameter> more) const;

  const KernelJob& job_;
  Sizes sizes_;
  StagePrinter stage_printer_;
  RoutineSource::OpenKernel opened_;
  std::map<std::string, Expr> symbols_;
  bool has_waited_ = false;
  int total_count_ = 0;
};

void print_pointwise(const KernelJob& job);
void print_transposing(const KernelJob& job);
void print_team_kernel(const KernelJob& job);

// Replaces loads of what an earlier stage stored by the stored value, and drops the row buffers that nobody
// reads then. Registers and arithmetic are cheaper on a GPU than a trip through memory and a barrier.
void forward_stores(Kernel& kernel, const Routine& routine);

}  // namespace ingot::codegen::cuda
