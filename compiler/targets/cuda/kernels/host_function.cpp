// A custom operator: the runtime submits the work so far, and the host's function adds its own to the stream.
#include "compiler/codegen/operator_call.h"
#include "compiler/ops/composites/host_call.h"
#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {
namespace {

class HostFunction final : public LibraryKernel {
 public:
  HostFunction() : LibraryKernel("the host's function", HostCall::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

  void emit(RoutineSource& source) const override {
    source.invoke("rt::call_operator", operator_call_fields(source.routine(), source.host()));
  }
};

}  // namespace

const Implementation& host_function() { return instance_of<HostFunction>(); }

}  // namespace ingot::codegen::cuda
