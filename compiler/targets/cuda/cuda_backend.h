// The GPU's code generator.
#pragma once

#include <set>

#include "compiler/codegen/backend.h"

namespace ingot::codegen {

class CudaBackend : public Backend {
 public:
  struct Image {
    int architecture;
    bool is_ptx;
    std::vector<std::string_view> parts;
  };

  // Kernels that compile together, and at the same time as other parts.
  struct Part {
    std::set<std::string> headers;
    std::string kernels = {};

    bool uses_warp_groups() const { return headers.contains("kernels/cuda/warp_group.h"); }
    std::string source() const;
  };

  int add(const Routine& routine) override;
  size_t routine_count() const override { return names_.size(); }
  std::vector<std::string> hardware() const override { return {"cuda"}; }
  std::string wrapper_prologue() const override;

  const std::vector<Part>& parts() const { return parts_; }
  std::string device_source() const;  // All parts as one.
  std::string host_source() const;
  // The definition of cuda::module, from what the device source was compiled to.
  std::string module_source(std::span<const Image> images, bool allows_tf32) const;

 private:
  struct NamedKernel {
    std::string name;
    size_t part;
  };

  size_t part_for(const std::set<std::string>& headers);

  std::vector<std::string> names_;
  std::vector<NamedKernel> kernels_{{"ingot_copy", 0}, {"ingot_publish", 0}};  // As in runtime/cuda/launch.h.
  std::vector<Part> parts_{{{"kernels/cuda/built_in.h"}}};
  std::string host_text_;
  std::map<std::string, int> places_;  // By text.
};

}  // namespace ingot::codegen
