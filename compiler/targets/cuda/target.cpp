#include "compiler/targets/cuda/target.h"

#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/targets/cpu/target.h"
#include "compiler/targets/cuda/kernels/list.h"
#include "compiler/targets/cuda/module.h"
#include "compiler/toolchain/nvrtc.h"

namespace ingot::codegen::cuda {
namespace {

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(Machines machines) : Target(std::move(machines)), module_(this->machines()) {}

  Implementations implementations() const override { return all_implementations(); }
  void before_selection(Graph& graph) const override { join_sibling_products(graph); }
  void after_selection(Graph& graph) const override { check_inputs_first(graph); }
  ScheduleOptions schedule_options() const override {
    return {.small_kernel = machines().costs().small_kernel};
  }

  int add(const Routine& routine) override { return module_.add(routine); }
  size_t routine_count() const override { return module_.routine_count(); }
  std::vector<Build> builds() const override { return {{"cuda", "cuda", 0}}; }

  std::string wrapper_prologue() const override {
    return R"(#include "kernels/cpu/math.h"
#include "runtime/cuda/launch.h"

namespace ingot {
using namespace cpu;
constexpr const rt::Device* program_device = &cuda::device;
using cuda::fetch;
using cuda::pace_queue;
}  // namespace ingot
)";
  }

  toolchain::Code compile(std::string wrapper, const KeepSource& keep) override {
    const auto host_source = [](std::string name, std::string text) {
      return toolchain::Source{std::move(name), std::move(text), &cpu::host_machine(),
                               toolchain::Optimisation::quick};
    };
    const toolchain::Source launches = host_source("launches.cpp", module_.host_source());
    keep("kernels.cu", module_.device_source());
    keep(launches.name, launches.text);
    toolchain::Source images = host_source("module.cpp", compile_images());
    images.includes_kernels = false;
    return {toolchain::compile(std::vector{host_source("wrapper.cpp", std::move(wrapper)), launches, images}),
            /*uses_cuda=*/true};
  }

 private:
  // Source that holds a cubin for each machine, and PTX for those after the newest.
  std::string compile_images() const {
    std::vector<int> architectures;
    std::ranges::transform(machines().all, std::back_inserter(architectures), architecture_of);
    std::ranges::sort(architectures);
    std::vector<toolchain::DeviceSource> sources;
    for (const Module::Part& part : module_.parts())
      sources.push_back({part.source(), includes(part.features, feature::warp_group_mma)});
    const std::vector<toolchain::DeviceCode> parts = toolchain::compile_cuda(sources, architectures);
    std::vector<Module::Image> images;
    for (const int architecture : architectures) images.push_back({architecture, false, {}});
    images.push_back({architectures.back(), true, {}});
    for (const toolchain::DeviceCode& part : parts) {
      for (size_t i = 0; i < part.cubins.size(); ++i) images[i].parts.push_back(part.cubins[i].code.view());
      images.back().parts.push_back(part.ptx);
    }
    return module_.images_source(images, machines().all_have(feature::tf32));
  }

  Module module_;
};

}  // namespace

std::unique_ptr<Target> make_target(Machines machines, bool allows_tf32) {
  toolchain::require_cuda();
  for (Machine& machine : machines.all) machine.features |= allows_tf32 ? feature::tf32 : 0;
  return std::make_unique<CudaTarget>(std::move(machines));
}

}  // namespace ingot::codegen::cuda
