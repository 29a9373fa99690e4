// Scaled dot-product attention under each of its names, and the fused layers built on it.
#include "compiler/ops/composites/attention.h"

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/layers/normalisation.h"

namespace ingot::aten {
namespace {

Expr default_scale(Tensor query) { return 1 / sqrt(cast(query.size(-1), DType::f64)); }

Tensor weights_of(const AttentionProblem& p) {
  return cast(softmax(p.scores(), 3, /*empty_is_zero=*/true), p.query.dtype());
}

// Brings operands of any rank to rank 4, and results back.
class Batching {
 public:
  explicit Batching(const Call& call) {
    const bool shares_heads = call.flag("enable_gqa") || !call.has("enable_gqa");
    for (const std::string_view name : {"query", "key", "value"}) {
      const Tensor x = float_tensor(call, name);
      expect_rank(x, 2, any_rank, name);
      Shape leading(x.shape().begin(), x.shape().end() - 2);
      if (shares_heads && name != "query" && !leading.empty()) leading.back() = 1;
      leading_ = broadcast_shapes(call.builder(), leading_, leading);
    }
  }

  Expr heads() const { return leading_.empty() ? 1 : leading_.back(); }

  Tensor flattened(Tensor x, Expr heads, Expr rows, Expr columns) const {
    const Shape batch = leading_.empty() ? Shape{} : Shape(leading_.begin(), leading_.end() - 1);
    return reshape(broadcast_to(x, joined(batch, {heads, rows, columns})),
                   {product(batch), heads, rows, columns});
  }

  Tensor with_own_heads(Tensor x) const {
    return flattened(x, x.rank() > 2 ? x.size(-3) : 1, x.size(-2), x.size(-1));
  }

  Tensor restored(Tensor x) const { return reshape(x, joined(leading_, {x.size(2), x.size(3)})); }

 private:
  Shape leading_;
};

AttentionProblem problem_of(const Call& call, const Batching& batching) {
  refuse_randomness(call.real("dropout_p") != 0);
  const Tensor query = call.tensor("query");
  AttentionProblem p{.query = batching.flattened(query, batching.heads(), query.size(-2), query.size(-1)),
                     .key = batching.with_own_heads(call.tensor("key")),
                     .value = batching.with_own_heads(call.tensor("value")),
                     .mask = {},
                     .scale = call.has("scale") ? call.scalar("scale") : default_scale(query),
                     .rules = {.is_causal = call.flag("is_causal")}};
  if (!call.builder().proves(p.key.size(1) == p.value.size(1))) {
    p.key = repeat_heads(p.key, batching.heads());
    p.value = repeat_heads(p.value, batching.heads());
  }
  for (const std::string_view name : {"attn_mask", "attn_bias"}) {
    if (call.has(name))
      p.mask = batching.flattened(call.tensor(name), batching.heads(), query.size(-2), p.key.size(2));
  }
  return p;
}

Value attention(const Call& call) {
  const Batching batching(call);
  return batching.restored(attend(problem_of(call, batching)));
}

Value attention_with_weights(const Call& call) {
  const Batching batching(call);
  const AttentionProblem p = problem_of(call, batching);
  return Tensors{batching.restored(attend(p)), batching.restored(weights_of(p))};
}

Value attention_with_normaliser(const Call& call) {
  const Batching batching(call);
  const AttentionProblem p = problem_of(call, batching);
  const Tensor normaliser = elementwise(batching.restored(log_sum_exp(p.scores(), {{3}, KeepDim::yes})),
                                        [](Expr v) { return choose(v == -infinity, 0, v); });
  return Tensors{batching.restored(attend(p)), pick(normaliser, normaliser.rank() - 1, 0)};
}

// The GPU kernels' further results serve only the backward pass, and have no value here.
Function attention_among(size_t results) {
  return [=](const Call& call) {
    Values all(results);
    all[0] = attention(call);
    return all;
  };
}

// The fused layers of nn.MultiheadAttention and nn.TransformerEncoderLayer.

// There, any nonzero element hides its key, and mask type 1 is a mask of padding.
std::optional<Tensor> visibility_of(const Call& call) {
  if (!call.has("mask")) return std::nullopt;
  const Tensor visible = elementwise(call.tensor("mask"), [](Expr v) { return v == 0; });
  const bool is_padding = call.has("mask_type") && call.integer("mask_type") == 1 && visible.rank() == 2;
  return is_padding ? unsqueeze(unsqueeze(visible, 1), 1) : visible;
}

AttentionProblem project_heads(const Call& call, const Tensors& sources, int64_t heads) {
  const Expr width = call.size("embed_dim");
  if (heads < 1) throw UserError("there are {} heads", heads);
  require_shape(call.tensor("qkv_weight"), {3 * width, width}, "qkv_weight");
  require_shape(call.tensor("qkv_bias"), {3 * width}, "qkv_bias");
  const auto projected = [&](int part) {
    const Tensor x = sources[part];
    expect_rank(x, 3, 3, "the input");
    const auto own = [&](std::string_view name) { return slice(call.tensor(name), 0, part * width, width); };
    return transpose(
        reshape(linear(x, own("qkv_weight"), own("qkv_bias")), {x.size(0), x.size(1), heads, width / heads}),
        1, 2);
  };
  const Tensor query = projected(0);
  return {.query = query,
          .key = projected(1),
          .value = projected(2),
          .mask = visibility_of(call),
          .scale = default_scale(query)};
}

Tensor merge_heads(const Call& call, Tensor x) {
  const Tensor merged = reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
  return linear(merged, call.tensor("proj_weight"), call.tensor("proj_bias"));
}

Value multi_head_attention(const Call& call) {
  const AttentionProblem p = project_heads(
      call, {call.tensor("query"), call.tensor("key"), call.tensor("value")}, call.integer("num_head"));
  const Tensor result = merge_heads(call, attend(p));
  if (!call.flag("need_weights")) return Values{result, {}};
  return Tensors{result, call.flag("average_attn_weights") ? mean(weights_of(p), {{1}}) : weights_of(p)};
}

Value encoder_layer(const Call& call) {
  const auto numbered = [&](std::string_view name, int number) {
    return call.tensor(fmt::format("{}_{}", name, number));
  };
  const auto residual = [&](Tensor x, int number, const std::function<Tensor(Tensor)>& branch) {
    const auto norm = [&](Tensor y) {
      const Tensor weight = numbered("norm_weight", number);
      const Tensor bias = numbered("norm_bias", number);
      require_shape(weight, {y.size(-1)}, "a norm's weight");
      require_shape(bias, {y.size(-1)}, "a norm's bias");
      return layer_norm(y, y.rank() - 1, {weight, bias}, call.scalar("eps")).result;
    };
    return call.flag("norm_first") ? x + branch(norm(x)) : norm(x + branch(x));
  };
  const Tensor source = float_tensor(call, "src");
  expect_rank(source, 3, 3, "src");
  const Tensor mixed = residual(source, 1, [&](Tensor x) {
    return merge_heads(call, attend(project_heads(call, {x, x, x}, call.integer("num_heads"))));
  });
  return residual(mixed, 2, [&](Tensor x) {
    const Tensor hidden = widen(linear(x, numbered("ffn_weight", 1), numbered("ffn_bias", 1)));
    const Tensor active = cast(elementwise(hidden, call.flag("use_gelu") ? gelu : relu), x.dtype());
    return linear(active, numbered("ffn_weight", 2), numbered("ffn_bias", 2));
  });
}

void add_fused_layers(Registry& registry) {
  const std::string projections =
      "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, ";
  add_alike(
      registry, {"_native_multi_head_attention"},
      "Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, " + projections +
          "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, int? mask_type=None",
      multi_head_attention);
  add_alike(registry, {"_transformer_encoder_layer_fwd"},
            "Tensor src, int embed_dim, int num_heads, " + projections +
                "bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, "
                "Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, "
                "Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None",
            encoder_layer);
}

}  // namespace

void add_attention(Registry& registry) {
  const auto add = [&](std::string_view name, std::string_view before, std::string_view after,
                       const Function& function) {
    add_alike(
        registry, {name},
        fmt::format("Tensor query, Tensor key, Tensor value, {}float dropout_p=0.0, bool is_causal=False, {}",
                    before, after),
        function);
  };
  const std::string_view masked = "Tensor? attn_mask=None, ";
  const std::string_view biased = "Tensor? attn_bias, bool compute_log_sumexp, ";
  const std::string_view debuggable = "bool return_debug_mask=False, *, float? scale=None";
  add("scaled_dot_product_attention", masked, "*, float? scale=None, bool enable_gqa=False", attention);
  add("_scaled_dot_product_attention_math", masked,
      "Tensor? dropout_mask=None, *, float? scale=None, bool enable_gqa=False", attention_with_weights);
  add("_scaled_dot_product_flash_attention_for_cpu", "", "*, Tensor? attn_mask=None, float? scale=None",
      attention_with_normaliser);
  add("_scaled_dot_product_efficient_attention", biased, "*, float? scale=None", attention_among(4));
  add("_scaled_dot_product_flash_attention", "", debuggable, attention_among(9));
  add("_scaled_dot_product_cudnn_attention", biased, debuggable, attention_among(9));
  add("_scaled_dot_product_fused_attention_overrideable", "Tensor? attn_bias=None, ", debuggable,
      attention_among(9));
  add_fused_layers(registry);
}

}  // namespace ingot::aten
