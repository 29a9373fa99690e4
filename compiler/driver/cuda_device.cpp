// The GPU as a target: what its kernels need of their operands, and how its source is compiled.
#include <algorithm>
#include <charconv>

#include "compiler/driver/library.h"
#include "compiler/passes/passes.h"
#include "compiler/support/error.h"
#include "compiler/targets/cuda/cuda_backend.h"
#include "compiler/toolchain/nvrtc.h"

namespace ingot {
namespace {

int architecture_named(const std::string& name) {
  constexpr int oldest = 80;
  int number = 0;
  const char* end = name.data() + name.size();
  if (!name.starts_with("sm_") || std::from_chars(name.data() + 3, end, number).ptr != end ||
      number < oldest) {
    throw UserError("there is no CUDA architecture '{}' that ingot compiles for; name sm_80 or a later one",
                    name);
  }
  return number;
}

// Rows or columns are dense and do not overlap, as cuBLAS wants.
bool is_matrix(const Operand& view, DType /*type*/) {
  const auto lies_along = [&](int inner, int outer) {
    return view.strides[inner].is(1) &&
           (view.sizes[outer].range().high <= 1 || (view.strides[outer] >= view.sizes[inner]).is_true());
  };
  return lies_along(2, 1) || lies_along(1, 2);
}

// Every run along the dense axis starts at a multiple of 16 bytes.
bool has_aligned_runs(const Operand& view, DType type) {
  const auto is_aligned = [&](Expr elements) { return (elements * byte_size(type) % 16).is(0); };
  return is_aligned(view.offset) &&
         std::ranges::count_if(view.strides, [&](Expr stride) { return !is_aligned(stride); }) == 1;
}

Demand demand_of(const Node& call, int operand) {
  if (call.is<prim::Matmul>()) return {.is_dense = true, .also_accepts = is_matrix};
  if (call.is<prim::Attention>())
    return operand < 3 ? Demand{.innermost_axis = 3, .only_if = has_aligned_runs}
                       : Demand{.innermost_axis = 3};
  if (call.is<prim::Convolution>())
    return {.innermost_axis = 1, .is_dense = operand == 1, .only_if = has_aligned_runs};
  return {.is_dense = true};
}

class CudaDevice : public Device {
 public:
  explicit CudaDevice(std::vector<int> architectures) : architectures_(std::move(architectures)) {}

  std::vector<std::string> targets() const override {
    std::vector<std::string> names;
    for (const int architecture : architectures_) names.push_back(fmt::format("sm_{}", architecture));
    return names;
  }
  void lower(Graph& graph) const override { lower_for_cuda(graph); }
  Target schedule_target() const override { return {.demand = demand_of}; }
  codegen::Backend& backend() override { return backend_; }

  toolchain::Code compile(toolchain::Source wrapper, const CompileOptions& options) override {
    const toolchain::Source launches{"launches.cpp", backend_.host_source(), wrapper.level,
                                     wrapper.optimisation};
    emit_source(options, "kernels.cu", backend_.device_source());
    emit_source(options, launches.name, launches.text);

    std::vector<toolchain::DeviceSource> sources;
    for (const auto& part : backend_.parts()) sources.push_back({part.source(), part.uses_warp_groups()});
    const std::vector<toolchain::DeviceCode> parts = toolchain::compile_cuda(sources, architectures_);
    std::vector<codegen::CudaBackend::Image> images;
    for (const int architecture : architectures_) images.push_back({architecture, false, {}});
    images.push_back({architectures_.back(), true, {}});
    for (const toolchain::DeviceCode& part : parts) {
      for (size_t i = 0; i < part.cubins.size(); ++i) images[i].parts.push_back(part.cubins[i].code.view());
      images.back().parts.push_back(part.ptx);
    }
    const toolchain::Source module{"module.cpp", backend_.module_source(images, options.allows_tf32),
                                   wrapper.level, wrapper.optimisation};
    return {toolchain::compile(std::vector{std::move(wrapper), launches, module}), /*uses_cuda=*/true};
  }

 private:
  std::vector<int> architectures_;  // Oldest first.
  codegen::CudaBackend backend_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(const std::vector<std::string>& names) {
  std::set<int> architectures;
  for (const std::string& name : names) architectures.insert(architecture_named(name));
  toolchain::require_cuda();
  return std::make_unique<CudaDevice>(std::vector(architectures.begin(), architectures.end()));
}

}  // namespace ingot
