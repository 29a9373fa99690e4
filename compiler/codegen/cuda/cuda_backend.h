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
    std::string_view code;
  };

  int add(const Routine& routine) override;
  size_t routine_count() const override { return names_.size(); }
  std::vector<std::string> hardware() const override { return {"cuda"}; }
  std::string wrapper_prologue() const override;

  bool uses_warp_groups() const { return headers_.contains("kernels/cuda/product.h"); }
  std::string device_source() const;
  std::string host_source() const;
  // The definition of cuda::module, from what the device source was compiled to.
  std::string module_source(std::span<const Image> images) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::string> kernel_names_{"ingot_copy", "ingot_publish"};  // As in runtime/cuda/launch.h.
  std::set<std::string> headers_{"kernels/cuda/prelude.h"};
  std::string device_text_, host_text_;
  std::map<std::string, int> places_;  // By text.
};

}  // namespace ingot::codegen
