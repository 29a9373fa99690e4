#include <algorithm>

#include "compiler/driver/library.h"
#include "compiler/passes/passes.h"
#include "compiler/targets/cpu/cpu_backend.h"

namespace ingot {
namespace {

using toolchain::CpuLevel;

std::vector<std::string> names_of(const std::vector<CpuLevel>& levels, std::string_view (*name)(CpuLevel)) {
  std::vector<std::string> names;
  for (const CpuLevel level : levels) names.emplace_back(name(level));
  return names;
}

class CpuDevice : public Device {
 public:
  CpuDevice(std::vector<CpuLevel> levels, bool runs_once)
      : levels_(std::move(levels)),
        runs_once_(runs_once),
        backend_(names_of(levels_, toolchain::short_name), runs_once) {}

  std::vector<std::string> targets() const override {
    return names_of({levels_.rbegin(), levels_.rend()}, toolchain::to_string);
  }
  void lower(Graph& graph) const override {
    lower_for_cpu(graph);
    read_tied_weights_packed(graph);
  }
  Target schedule_target() const override {
    Target target = cpu_target();
    target.transposes = !runs_once_;
    return target;
  }
  codegen::Backend& backend() override { return backend_; }

  toolchain::Code compile(toolchain::Source wrapper, const CompileOptions& options) override {
    std::vector<toolchain::Source> sources;
    int number = 0;
    for (const std::string& text : backend_.sources()) {
      const std::string name = fmt::format("kernels_{}.cpp", number++);
      emit_source(options, name, text);
      for (const CpuLevel level : levels_) sources.push_back({name, text, level});
    }
    sources.push_back(std::move(wrapper));
    return {toolchain::compile(sources)};
  }

 private:
  std::vector<CpuLevel> levels_;  // Best first.
  bool runs_once_;
  codegen::CpuBackend backend_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(std::vector<CpuLevel> levels, bool runs_once) {
  std::ranges::sort(levels, std::greater());
  levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
  return std::make_unique<CpuDevice>(std::move(levels), runs_once);
}

}  // namespace ingot
