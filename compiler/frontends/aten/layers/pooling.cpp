// Maximum and average pooling, over fixed or adaptive windows.
#include "compiler/ops/images/pooling.h"

#include "compiler/frontends/aten/layers/windows.h"

namespace ingot::aten {
namespace {

Pooling pooling_of(const Call& call, int rank) {
  return {slides_of(call, per_axis(call, "kernel_size", rank)), call.flag("ceil_mode")};
}

Divisor divisor_of(const Call& call) {
  Divisor divisor{.counts_padding = call.flag("count_include_pad")};
  if (call.has("divisor_override")) divisor.fixed = call.integer("divisor_override");
  return divisor;
}

void add_pools(Registry& registry, int rank) {
  const std::string window =
      fmt::format("(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0", rank);
  const std::string dilated = fmt::format("{}, int[{}] dilation=1, bool ceil_mode=False)", window, rank);
  registry.add(fmt::format("max_pool{}d{} -> Tensor", rank, dilated),
               [rank](const Call& call) { return max_pool(call.tensor("self"), pooling_of(call, rank)); });
  registry.add(fmt::format("max_pool{}d_with_indices{} -> (Tensor, Tensor)", rank, dilated),
               [rank](const Call& call) {
                 return max_pool_with_indices(call.tensor("self"), pooling_of(call, rank));
               });
  registry.add(fmt::format("avg_pool{}d{}, bool ceil_mode=False, bool count_include_pad=True{}) -> Tensor",
                           rank, window, rank == 1 ? "" : ", int? divisor_override=None"),
               [rank](const Call& call) {
                 return average_pool(call.tensor("self"), pooling_of(call, rank), divisor_of(call));
               });

  const std::string adaptive = fmt::format("pool{0}d(Tensor self, SymInt[{0}] output_size)", rank);
  registry.add(fmt::format("adaptive_max_{} -> (Tensor, Tensor)", adaptive), [rank](const Call& call) {
    return adaptive_max_pool(call.tensor("self"), per_axis(call, "output_size", rank));
  });
  const Function average = [rank](const Call& call) {
    return adaptive_average_pool(call.tensor("self"), per_axis(call, "output_size", rank));
  };
  registry.add(fmt::format("adaptive_avg_{} -> Tensor", adaptive), average);
  if (rank > 1) registry.add(fmt::format("_adaptive_avg_{} -> Tensor", adaptive), average);
}

}  // namespace

void add_pooling(Registry& registry) {
  registry.add(
      "avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
      "int[2] padding, bool ceil_mode, bool count_include_pad, int? divisor_override) -> Tensor",
      [](const Call& call) {
        return average_pool_gradient(call.tensor("grad_output"), call.tensor("self"), pooling_of(call, 2),
                                     divisor_of(call));
      });
  registry.add("_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor",
               [](const Call& call) {
                 return adaptive_average_pool_gradient(call.tensor("grad_output"), call.tensor("self"), 2);
               });
  for (const int rank : {1, 2, 3}) add_pools(registry, rank);
}

}  // namespace ingot::aten
