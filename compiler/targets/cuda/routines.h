// The source of one routine for CUDA: its kernels, and the host function `run` that launches them.
#pragma once

#include <set>

#include "compiler/codegen/routine.h"
#include "compiler/schedule/implementation.h"

namespace ingot::codegen::cuda {

// A parameter of a kernel, beyond its routine's.
struct Parameter {
  std::string type;
  std::string name;
  std::string
      argument;  // In the host function. If it is empty, the parameter goes last, and the launcher adds it.
};

// The first kernel is called `name`, and kernel n has the place `first_kernel + n` in the module.
class RoutineSource {
 public:
  RoutineSource(const Routine& routine, const Machines& machines, std::string name);
  RoutineSource(const RoutineSource&) = delete;
  RoutineSource& operator=(const RoutineSource&) = delete;
  ~RoutineSource() = default;

  const Routine& routine() const { return routine_; }
  const Machines& machines() const { return machines_; }
  const step::LibraryCall& library_call() const { return std::get<step::LibraryCall>(routine_.step.action); }
  const Operand& operand(size_t position) const { return library_call().operands.at(position); }
  DType type_of(const Operand& operand) const { return routine_.buffers.at(operand.buffer).dtype; }

  Printer& host() { return host_; }
  Printer& device() { return device_; }

  struct OpenKernel {
    std::string place;
    std::vector<std::string> arguments;
  };

  // Opens a kernel that takes the routine's buffers and parameters and `more`. The caller closes it.
  OpenKernel open_kernel(const std::string& bounds, const std::vector<Parameter>& more);
  // Prints a whole kernel that hands its own parameters to a function of `header`, and returns its place.
  // `bounds` are its __launch_bounds__, if it has any.
  std::string add_kernel(const std::string& header, const std::string& parameters,
                         const std::string& statement, const std::string& bounds = "");
  void include(const std::string& header) { headers_.insert(header); }
  void include_on_host(const std::string& header) { host_headers_.insert(header); }
  // Its kernels use these on the machines that have them, which takes a compilation of its own.
  void use(Features features) { features_ |= features; }

  // On the host. `shape` is the second argument of the runtime's function `launcher`.
  void launch(const OpenKernel& kernel, const std::string& shape, std::string_view launcher);
  void call(const std::string& expression);                      // That gives false for failure.
  void invoke(std::string_view function, const Fields& fields);  // Calls `function(call, {fields})`.
  std::string address(const Operand& operand) { return host_.address(operand.buffer, operand.offset); }

  void finish();
  std::string host_text() const { return host_text_.text(); }
  std::string device_text() const { return device_text_.text(); }
  const std::set<std::string>& headers() const { return headers_; }
  const std::set<std::string>& host_headers() const { return host_headers_; }
  Features features() const { return features_; }
  const std::vector<std::string>& kernel_names() const { return kernel_names_; }

 private:
  std::string open_signature(const std::string& bounds, const std::string& parameters);

  const Routine& routine_;
  const Machines& machines_;
  std::string name_;
  SourceText host_text_, device_text_;
  Printer host_, device_;
  std::set<std::string> headers_, host_headers_;
  Features features_ = 0;
  std::vector<std::string> kernel_names_;
};

// The descriptor of a hand-written GPU kernel.
class LibraryKernel : public Implementation {
 public:
  using Implementation::Implementation;
  virtual void emit(RoutineSource& source) const = 0;
};

// `more` are buffers of `kernel` that the routine does not pass, by the names of the host's pointers.
void print_kernel(RoutineSource& source, Kernel kernel, const std::map<BufferId, std::string>& more = {});

}  // namespace ingot::codegen::cuda
