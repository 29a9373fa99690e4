// Flash attention, which never stores the scores. The runtime picks one of its kernels by the call's sizes.
#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/graph/compose.h"
#include "compiler/targets/attention/batch_offsets.h"
#include "compiler/targets/attention/formulas.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/routines.h"
#include "kernels/cuda/attention/problem.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
namespace kernels = ingot::cuda::attention;
using enum ScoreSpace::Axis;

// Prints the struct `Formulas` into each kernel: see kernels/cuda/attention/scores.h.
class FormulaPrinter {
 public:
  explicit FormulaPrinter(RoutineSource& source) : source_(source), formulas_(source.library_call()) {
    // A kernel's last tile goes past the last key, where nothing may be read.
    const Expr position = formulas_.axes[key];
    const Expr within = min(position, source.operand(Attention::key).sizes[2] - 1);
    for (Expr* formula : {&formulas_.score, &formulas_.shows}) {
      *formula = rewrite(*formula, [&](Expr part) {
        return part.op() == Op::load ? substitute(part, Exprs{position}, Exprs{within}) : Expr();
      });
    }
    buffers_ = Captures::of(formulas_, formulas_.axes).tensors;
    for (const Expr parameter : source.routine().parameters) {
      const auto uses = [&](Expr formula) { return contains(formula, parameter); };
      if (std::ranges::any_of(formulas_.all(), uses)) parameters_.push_back(parameter);
    }
  }

  const BoundFormulas& formulas() const { return formulas_; }

  // For Problem::captures, on the host.
  std::string arguments() const {
    std::vector<std::string> words;
    for (const BufferId buffer : buffers_) words.push_back(source_.host().pointer(buffer));
    for (const Expr scalar : parameters_) words.push_back(source_.host().scalar(scalar));
    for (std::string& word : words) word = format("Word({}).bits", word);
    return format("{{{}}}", listed(words));
  }

  std::string definition(std::string_view type) const {
    SourceText out;
    Printer printer(out, {.operators_wrap = false});
    printer.open(format("struct Formulas : attention::NoFormulas<{}>", type));
    size_t word = 0;
    for (const BufferId buffer : buffers_) {
      const std::string_view element = source_name_of(source_.routine().buffers.at(buffer).dtype);
      printer.name_buffer(buffer, format("captured<const {}*>({})", element, word++));
    }
    for (const Expr scalar : parameters_)
      printer.name(scalar, format("captured<{}>({})", register_type(scalar.dtype()), word++));
    printer.name(scaled_product(), "scaled");
    const std::array names{"batch", "head", "query", "key"};
    for (size_t i = 0; i < names.size(); ++i) printer.name(formulas_.axes[i], format("i64({})", names[i]));
    const auto define = [&](std::string_view start, Expr formula) {
      printer.open(format("INGOT_INLINE {}int batch, int head, int query, int key) const", start));
      out.line("return {};", printer.scalar(formula));
      printer.close();
    };
    if (formulas_.changes_score()) define("f32 score(f32 scaled, ", formulas_.score);
    if (!formulas_.shows.is_true()) {
      define("bool shows(", formulas_.shows);
      define("bool may_show(", formulas_.may_show);
      define("bool shows_all(", formulas_.shows_all);
    }
    printer.close("};");
    return out.text();
  }

 private:
  RoutineSource& source_;
  BoundFormulas formulas_;
  std::vector<BufferId> buffers_;
  Exprs parameters_;
};

// Prints the kernels that some call may need, and the runtime's call.
class AttentionPrinter {
 public:
  explicit AttentionPrinter(RoutineSource& source)
      : source_(source),
        call_(source.library_call()),
        operation_(call_.operation<Attention>()),
        queries_(call_.result().sizes),
        keys_(source.operand(Attention::key).sizes),
        type_(source.type_of(call_.result())),
        formulas_(source),
        form_(find_form()) {}

  void print() {
    const int64_t most_queries = queries_[2].range().high;
    const int64_t most_keys = keys_[2].range().high;
    const std::string tiled_bounds = "attention::tiled_threads";
    Fields places{{"form", form_text()}};
    places.emplace_back(
        "tiled", add_kernel("tiled", "TiledArguments", tiled_bounds,
                            "TiledFlashAttention<T, form, attention::portable_tiling(form), Formulas>::run"));
    if (most_keys >= kernels::fewest_split_keys)
      places.emplace_back("merge", add_kernel("merge", "TiledArguments", "", "merge_splits<T, form>"));
    if (most_queries <= kernels::most_single_queries && kernels::single_group_threads(form_) <= 32)
      places.emplace_back(
          "single", add_kernel("single", "Problem", "", "SingleQueryAttention<T, form, Formulas>::run"));
    if (is_half(type_) && source_.machines().any_has(feature::warp_group_mma)) {
      source_.use(feature::warp_group_mma);
      if (!form_.has_offsets && most_queries >= kernels::fewest_hopper_queries &&
          most_keys >= kernels::fewest_hopper_keys) {
        places.emplace_back("hopper", add_hopper_kernel(2));
        if (kernels::suits_three_warp_groups(form_)) places.emplace_back("tall_hopper", add_hopper_kernel(3));
      }
    }
    source_.include_on_host("runtime/cuda/launchers/attention.h");
    source_.call(format("attention::attend(call, {}, {})", designated(places), problem_text()));
  }

 private:
  kernels::Form find_form() const {
    const BoundFormulas& formulas = formulas_.formulas();
    const AttentionRules& rules = operation_.rules();
    const bool bounds_differ_by_head =
        contains(formulas.may_show, formulas.axes[head]) || contains(formulas.shows_all, formulas.axes[head]);
    const auto masking =
        std::isfinite(rules.hidden_score) ? kernels::Masking::filling : kernels::Masking::hiding;
    const double scale = Attention::scale(call_.composite).as_float().value_or(0);
    return {.element_bytes = byte_size(type_),
            .features = static_cast<int>(keys_[3].as_int().value_or(0)),
            .value_features = static_cast<int>(queries_[3].as_int().value_or(0)),
            .packed_heads = bounds_differ_by_head ? 1
                                                  : static_cast<int>(std::max<int64_t>(
                                                        heads_per_key().as_int().value_or(1), 1)),
            .masking = formulas.shows.is_true() ? kernels::Masking::none : masking,
            .masks_by_key = !contains(formulas.shows, formulas.axes[query]) &&
                            !contains(formulas.shows, formulas.axes[head]),
            .is_causal = rules.is_causal,
            .has_bias = operation_.has_mask(),
            .has_score_formula = formulas.changes_score(),
            .has_positive_scale = scale > 0x1p-32 && scale < 0x1p32,
            .has_offsets = operation_.has_offsets(call_.composite)};
  }

  Expr heads_per_key() const { return queries_[1] / max(keys_[1], 1); }

  std::string form_text() const {
    const auto text = [](auto value) { return format("{}", value); };
    return designated({{"element_bytes", text(form_.element_bytes)},
                       {"features", text(form_.features)},
                       {"value_features", text(form_.value_features)},
                       {"packed_heads", text(form_.packed_heads)},
                       {"masking", format("attention::Masking({})", static_cast<int>(form_.masking))},
                       {"masks_by_key", text(form_.masks_by_key)},
                       {"is_causal", text(form_.is_causal)},
                       {"has_bias", text(form_.has_bias)},
                       {"has_score_formula", text(form_.has_score_formula)},
                       {"has_positive_scale", text(form_.has_positive_scale)},
                       {"has_offsets", text(form_.has_offsets)}});
  }

  std::string add_kernel(std::string_view file, std::string_view arguments, const std::string& bounds,
                         std::string_view function) {
    const std::string_view type = source_name_of(type_);
    const std::string body =
        format("using T = {};\nconstexpr attention::Form form{};\n{}attention::{}(arguments);", type,
               form_text(), formulas_.definition(type), function);
    return source_.add_kernel(format("kernels/cuda/attention/{}.h", file),
                              format("const __grid_constant__ attention::{} arguments", arguments), body,
                              bounds);
  }

  std::string add_hopper_kernel(int warp_groups) {
    return add_kernel(
        "hopper", "HopperArguments",
        format("{}, 1", kernels::hopper_threads(kernels::hopper_tiling(form_, warp_groups))),
        format("HopperFlashAttention<T, form, attention::hopper_tiling(form, {}), Formulas>::run",
               warp_groups));
  }

  std::string problem_text() {
    Printer& host = source_.host();
    const auto view = [&](const Operand& operand) {
      Exprs strides;
      for (size_t i = 0; i < 3; ++i) strides.push_back(operand.sizes[i].is(1) ? 0 : operand.strides[i]);
      const std::string address = source_.address(operand);
      return format("{{(void*)({}), {}}}", address, listed(host.scalars(strides)));
    };
    const AttentionRules& rules = operation_.rules();
    return designated(
        {{"query", view(source_.operand(Attention::query))},
         {"key", view(source_.operand(Attention::key))},
         {"value", view(source_.operand(Attention::value))},
         {"result", view(call_.result())},
         {"bias", form_.has_bias ? view(source_.operand(Attention::mask)) : "{}"},
         {"key_offsets", form_.has_offsets ? source_.address(call_.operands.end()[-2]) : "nullptr"},
         {"value_offsets", form_.has_offsets ? source_.address(call_.operands.back()) : "nullptr"},
         {"batch", host.scalar(queries_[0])},
         {"heads", host.scalar(queries_[1])},
         {"heads_per_key", host.scalar(heads_per_key())},
         {"queries", host.scalar(queries_[2])},
         {"keys", host.scalar(keys_[2])},
         {"scale", host.scalar(cast(Attention::scale(call_.composite), DType::f32))},
         {"hidden_score", host.scalar(real(rules.hidden_score, DType::f32))},
         {"without_keys", host.scalar(real(rules.is_zero_without_keys ? 0 : NAN, DType::f32))},
         {"captures", formulas_.arguments()}});
  }

  RoutineSource& source_;
  const step::LibraryCall& call_;
  const Attention& operation_;
  const Shape &queries_, &keys_;
  DType type_;
  FormulaPrinter formulas_;
  kernels::Form form_;
};

// At most: each tensor's address, offset and strides, the scalars, and the last key.
bool fits_captures(const AttentionProblem& problem) {
  const Captures captures = Captures::of(problem.formulas, axes_of(problem.score_shape()));
  size_t words = captures.scalars.size() + 1;
  for (const NodeId tensor : captures.tensors) words += 2 + problem.query.builder().tensor(tensor).rank();
  return words <= kernels::most_captures;
}

class FlashAttention final : public LibraryKernel {
 public:
  FlashAttention() : LibraryKernel("flash attention", Attention::kind) {}

  Lowered lower(const Application& attention, const Selection& /*selection*/) const override {
    const Tensor result = attention.result();
    if (compute_type(result.dtype()) != DType::f32) return Declined{"it does not compute in float32"};
    for (const Expr width : {attention.operand(Attention::key).size(3), result.size(3)}) {
      const int64_t bytes = width.as_int().value_or(0) * byte_size(result.dtype());
      if (bytes <= 0 || bytes > kernels::widest_row_bytes)
        return Declined{"its heads have no fixed width of up to 1024 bytes"};
    }
    AttentionProblem problem = with_mask_as_formula(AttentionProblem::of(attention));
    // A query that sees no key would weigh the filled ones past the diagonal too.
    if (std::isinf(problem.rules.hidden_score)) extract_causality(problem);
    if (const auto declined = finish_formulas(problem)) return *declined;
    if (!fits_captures(problem)) return Declined{"its score's formula reads too many tensors"};
    for (Tensor* operand : {&problem.query, &problem.key, &problem.value})
      *operand = padded_to_vectors(*operand, 3);
    const Tensor padded =
        call(attention.builder(), with_batch_offsets(problem, vector_elements(result.dtype())),
             problem.result_shape(), result.dtype())[0];
    return Tensors{slice(padded, 3, 0, result.size(3))};
  }

  Contract contract(const Node& node) const override {
    return attention_contract(node, {.innermost_axis = 3, .only_if = has_aligned_runs},
                              {.innermost_axis = 3});
  }

  void emit(RoutineSource& source) const override { AttentionPrinter(source).print(); }
};

}  // namespace

const Implementation& flash_attention() { return instance_of<FlashAttention>(); }

}  // namespace ingot::codegen::cuda
