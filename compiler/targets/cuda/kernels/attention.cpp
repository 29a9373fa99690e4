// Attention with an online softmax, which never stores the scores.
#include "compiler/ops/composites/attention.h"

#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/routines.h"
#include "kernels/cuda/shared.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

bool has_suitable_heads(const Application& attention) {
  constexpr int64_t widest = 128;
  const auto suits = [&](Tensor x) {
    const int64_t width = x.size(3).as_int().value_or(0);
    return width > 0 && width <= widest && width % vector_elements(x.dtype()) == 0;
  };
  return suits(attention.operand(Attention::key)) && suits(attention.operand(Attention::value));
}
constexpr Declined unsuitable_heads{"its heads are not a fixed multiple of 16 bytes, up to 128 features"};

class OnlineAttention : public LibraryKernel {
 public:
  // The result's heads lie side by side, as the next product wants them.
  Contract contract(const Node& /*node*/) const override {
    const Demand rows{.innermost_axis = 3, .only_if = has_aligned_runs};
    return {.operands = {rows, rows, rows, {.innermost_axis = 3}}, .result_order = {0, 2, 1, 3}};
  }

 protected:
  explicit OnlineAttention(std::string_view name) : LibraryKernel(name, Attention::kind) {}

  static std::string widths_of(const RoutineSource& source) {
    return format("{}, {}", source.operand(Attention::key).sizes[3].as_int().value_or(0),
                  source.operand(Attention::value).sizes[3].as_int().value_or(0));
  }

  // `shape` is a cuda::Launch without its kernel.
  static void launch(RoutineSource& source, std::string_view method, Fields shape) {
    Printer& host = source.host();
    const step::LibraryCall& call = source.library_call();
    const bool has_mask = call.operands.size() > Attention::mask;
    const std::string place = source.add_kernel(
        "kernels/cuda/attention.h", "const __grid_constant__ Attention problem",
        format("Attender<{}, {}, {}, {}>::{}(problem);", source_name_of(source.type_of(call.result())),
               has_mask ? source_name_of(source.type_of(source.operand(Attention::mask))) : "NoMask",
               widths_of(source), call.operation<Attention>().rules().is_causal, method));
    const auto view = [&](const Operand& operand) {
      return designated({{"data", format("(void*)({})", source.address(operand))},
                         {"strides", format("{{{}}}", listed(host.scalars(operand.strides)))}});
    };
    const Shape& queries = call.result().sizes;
    const Shape& keys = source.operand(Attention::key).sizes;
    const std::string problem = designated({{"query", view(source.operand(Attention::query))},
                                            {"key", view(source.operand(Attention::key))},
                                            {"value", view(source.operand(Attention::value))},
                                            {"result", view(call.result())},
                                            {"mask", has_mask ? view(source.operand(Attention::mask)) : "{}"},
                                            {"heads", host.scalar(queries[1])},
                                            {"heads_per_key", host.scalar(queries[1] / keys[1])},
                                            {"queries", host.scalar(queries[2])},
                                            {"keys", host.scalar(keys[2])},
                                            {"scale", host.scalar(Attention::scale(call.composite))}});
    host.out().line("const Attention problem{};", problem);
    shape.emplace(shape.begin(), "kernel", place);
    source.call(format("launch(call, {}, &problem, sizeof problem)", designated(shape)));
  }
};

// A block for each query, without tensor cores.
class DecodeAttention final : public OnlineAttention {
 public:
  DecodeAttention() : OnlineAttention("decode attention") {}

  Lowered lower(const Application& attention, const Selection& /*selection*/) const override {
    constexpr int64_t most_queries = 4;  // A quarter of a tensor core's rows.
    if (compute_type(attention.result().dtype()) != DType::f32)
      return Declined{"it does not compute in float32"};
    if (attention.result().size(2).range().high > most_queries)
      return Declined{"it may have more than 4 queries"};
    if (!has_suitable_heads(attention)) return unsuitable_heads;
    return call_unchanged(attention);
  }

  void emit(RoutineSource& source) const override {
    const Shape& shape = source.library_call().result().sizes;
    launch(source, "single",
           {{"threads", "across_threads"}, {"blocks", source.host().scalar(shape[0] * shape[1] * shape[2])}});
  }
};

class FlashAttention final : public OnlineAttention {
 public:
  FlashAttention() : OnlineAttention("flash attention") {}

  Lowered lower(const Application& attention, const Selection& /*selection*/) const override {
    if (!is_half(attention.result().dtype())) return Declined{"it is not of 16-bit floats"};
    if (!has_suitable_heads(attention)) return unsuitable_heads;
    return call_unchanged(attention);
  }

  void emit(RoutineSource& source) const override {
    const Shape& shape = source.library_call().result().sizes;
    const Expr blocks = shape[0] * shape[1] * ceil_div(shape[2], ingot::cuda::attention_tile);
    source.use(feature::warp_group_mma);
    launch(source, "tiled",
           {{"threads", "attention_tiled_threads"},
            {"blocks", source.host().scalar(blocks)},
            {"shared_bytes", format("attention_shared_bytes({})", widths_of(source))}});
  }
};

}  // namespace

const Implementation& decode_attention() { return instance_of<DecodeAttention>(); }
const Implementation& flash_attention() { return instance_of<FlashAttention>(); }

}  // namespace ingot::codegen::cuda
