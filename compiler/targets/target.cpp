// The list of targets.
#include "compiler/targets/target.h"

#include "compiler/support/error.h"
#include "compiler/targets/cpu/target.h"
#include "compiler/targets/cuda/target.h"

namespace ingot {
namespace {

Machines with_costs(Machines machines, const TargetOptions& options) {
  for (Machine& machine : machines.all) {
    for (const auto& [name, value] : options.costs) machine.costs.set(name, value);
  }
  return machines;
}

}  // namespace

std::unique_ptr<Target> make_target(const TargetOptions& options, Audience audience) {
  namespace cpu = codegen::cpu;
  namespace cuda = codegen::cuda;
  if (options.device == "cuda")
    return cuda::make_target(with_costs(cuda::machines_named(options.cuda_architectures), options),
                             options.allows_tf32);
  if (options.device != "cpu") throw UserError("there is no device '{}'", options.device);
  const Machines named = cpu::machines_named(options.cpu_levels);
  return cpu::make_target(
      with_costs(audience == Audience::this_process ? cpu::best_for_host(named) : named, options),
      cpu::Runs::often);
}

std::unique_ptr<Target> make_host_target() {
  return codegen::cpu::make_target({{codegen::cpu::host_machine()}}, codegen::cpu::Runs::once);
}

}  // namespace ingot
