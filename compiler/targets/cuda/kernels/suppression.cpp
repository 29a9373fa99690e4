// Non-maximum suppression in one launch (kernels/cuda/suppression.h).
#include "compiler/ops/composites/suppression.h"

#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {
namespace {

class SuppressionKernel final : public LibraryKernel {
 public:
  SuppressionKernel() : LibraryKernel("suppression", Suppression::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

  void emit(RoutineSource& source) const override {
    constexpr int threads = 512;
    const step::LibraryCall& call = source.library_call();
    const std::string parameters =
        fmt::format("const {}* boxes, bool* survives, i64 count, f64 most_overlap, Signals* signals",
                    source_name_of(source.type_of(source.operand(0))));
    Printer& host = source.host();
    const Expr count = call.result().sizes[0];
    const RoutineSource::OpenKernel kernel{
        source.add_kernel("kernels/cuda/suppression.h", parameters,
                          "suppress(boxes, survives, count, most_overlap, signals);",
                          std::to_string(threads)),
        {source.address(source.operand(0)), source.address(call.result()), host.scalar(count),
         host.scalar(call.composite.scalars[0]), "signals(call)"}};
    source.include_on_host("runtime/cuda/launchers/sizes.h");
    const std::string blocks =
        fmt::format("least({}, multiprocessors(call))", host.scalar(ceil_div(count, threads)));
    source.launch(kernel,
                  designated({{"kernel", kernel.place},
                              {"threads", std::to_string(threads)},
                              {"blocks", blocks},
                              {"is_cooperative", host.scalar(count > threads)}}),
                  "launch");
  }
};

}  // namespace

const Implementation& suppression_kernel() { return instance_of<SuppressionKernel>(); }

}  // namespace ingot::codegen::cuda
