// A library's GPU code: the kernels, in parts that compile side by side, and the host functions that launch
// them.
#pragma once

#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {

class Module {
 public:
  struct Part {
    std::set<std::string> headers;
    Features features = 0;
    std::string kernels = {};

    std::string source() const;
  };

  // What all parts compiled to for one architecture.
  struct Image {
    int architecture;
    bool is_ptx;
    std::vector<std::string_view> parts;
  };

  explicit Module(const Machines& machines) : machines_(machines) {}

  int add(const Routine& routine);  // Its place among the distinct routines.
  size_t routine_count() const { return names_.size(); }

  const std::vector<Part>& parts() const { return parts_; }
  std::string device_source() const;  // All parts as one.
  std::string host_source() const;
  std::string images_source(std::span<const Image> images, bool allows_tf32) const;  // Defines cuda::module.

 private:
  struct NamedKernel {
    std::string name;
    size_t part;
  };

  size_t part_for(Features features);

  const Machines& machines_;
  std::vector<std::string> names_;
  std::vector<NamedKernel> kernels_{
      {"ingot_copy", 0}, {"ingot_publish", 0}, {"ingot_store", 0}};  // As in runtime/cuda/launch.h.
  std::vector<Part> parts_{{{"kernels/cuda/built_in.h"}}};
  std::set<std::string> host_headers_{"runtime/cuda/launch.h"};
  std::string host_text_;
  std::map<std::string, int> places_;  // By their text, printed without a name.
};

}  // namespace ingot::codegen::cuda
