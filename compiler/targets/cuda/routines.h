// The source of one routine for CUDA: its kernels, and the host function `run` that launches them.
#pragma once

#include <set>

#include "compiler/codegen/routine.h"

namespace ingot::codegen::cuda {

// A parameter of a kernel, beyond its routine's.
struct Parameter {
  std::string type;
  std::string name;
  std::string argument;  // In the host function.
};

// Routines are told apart by their text, so it holds no name of theirs: kernel n is called KERNEL(n), and its
// place in the module is `first_kernel + n`.
class RoutineSource {
 public:
  explicit RoutineSource(const Routine& routine);
  RoutineSource(const RoutineSource&) = delete;
  RoutineSource& operator=(const RoutineSource&) = delete;
  ~RoutineSource() = default;

  const Routine& routine() const { return routine_; }
  Printer& host() { return host_; }
  Printer& device() { return device_; }

  struct OpenKernel {
    std::string place;
    std::vector<std::string> arguments;
  };

  // Opens a kernel that takes the routine's buffers and parameters and `more`. The caller closes it.
  OpenKernel open_kernel(const std::string& bounds, const std::vector<Parameter>& more);
  // Prints a whole kernel that hands its own parameters to a function of `header`, and returns its place.
  std::string add_kernel(const std::string& header, const std::string& parameters,
                         const std::string& statement);
  void include(const std::string& header) { headers_.insert(header); }

  // On the host. `shape` is a cuda::Launch.
  void launch(const OpenKernel& kernel, const std::string& shape);
  void call(const std::string& expression);  // That gives false for failure.
  std::string address(const Operand& operand);

  void finish();
  std::string host_text() const { return host_text_.text(); }
  std::string device_text() const { return device_text_.text(); }
  const std::set<std::string>& headers() const { return headers_; }
  int kernel_count() const { return kernel_count_; }

 private:
  std::string open_signature(const std::string& bounds, const std::string& parameters);

  const Routine& routine_;
  SourceText host_text_, device_text_;
  Printer host_, device_;
  std::set<std::string> headers_;
  int kernel_count_ = 0;
};

// `more` are buffers of `kernel` that the routine does not pass, by the names of the host's pointers.
void print_kernel(RoutineSource& source, Kernel kernel, const std::map<BufferId, std::string>& more = {});

void print_library_call(RoutineSource& source);
void print_matmul(RoutineSource& source);
void print_convolution(RoutineSource& source);

}  // namespace ingot::codegen::cuda
