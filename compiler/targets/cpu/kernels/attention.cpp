// Flash attention: the softmax runs online, so the scores are never stored.
#include "compiler/ops/composites/attention.h"

#include "compiler/graph/compose.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

bool is_same_for_all_keys(const Operand& mask, DType /*type*/) { return mask.strides[3].is(0); }

class FlashAttention final : public LibraryKernel {
 public:
  FlashAttention() : LibraryKernel("flash attention", Attention::kind) {}

  Lowered lower(const Application& attention, const Selection& /*selection*/) const override {
    if (!computes_in_float32(attention.result())) return not_float32;
    prim::Composite node = attention.composite();
    for (NodeId& id : node.operands) {
      const Tensor operand = attention.builder().tensor(id);
      if (operand.dtype() != DType::boolean) id = cast(operand, DType::f32).id();
    }
    const Tensor result = attention.result();
    return Tensors{cast(call(attention.builder(), node, result.shape(), DType::f32)[0], result.dtype())};
  }

  // The result's heads lie side by side, as the next product wants them.
  Contract contract(const Node& /*node*/) const override {
    const Demand rows{.innermost_axis = 3};
    return {.operands = {rows, rows, rows, {.innermost_axis = 3, .also_accepts = is_same_for_all_keys}},
            .result_order = {0, 2, 1, 3}};
  }

  void emit(CallSource& source) const override {
    const step::LibraryCall& call = source.call();
    Fields fields{{"query", source.view(source.operand(Attention::query))},
                  {"key", source.view(source.operand(Attention::key))},
                  {"value", source.view(source.operand(Attention::value))},
                  {"result", source.view(call.result())}};
    if (call.operands.size() > Attention::mask) {
      const Operand& mask = source.operand(Attention::mask);
      fields.emplace_back(source.type_of(mask) == DType::boolean ? "allowed" : "bias", source.view(mask));
    }
    fields.emplace_back("scale", source.scalar(cast(Attention::scale(call.composite), DType::f32)));
    fields.emplace_back("is_causal", source.scalar(boolean(call.operation<Attention>().rules().is_causal)));
    source.invoke(library_header, "attention", fields);
  }
};

}  // namespace

const Implementation& flash_attention() { return instance_of<FlashAttention>(); }

}  // namespace ingot::codegen::cpu
