// A custom operator: the runtime calls the host's function on the tensors where they lie.
#include "compiler/codegen/operator_call.h"
#include "compiler/ops/composites/host_call.h"
#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {
namespace {

class HostFunction final : public LibraryKernel {
 public:
  HostFunction() : LibraryKernel("the host's function", HostCall::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

  void emit(CallSource& source) const override {
    source.invoke("runtime/program.h", "rt::call_operator",
                  operator_call_fields(source.routine(), source.printer()));
  }
};

}  // namespace

const Implementation& host_function() { return instance_of<HostFunction>(); }

}  // namespace ingot::codegen::cpu
