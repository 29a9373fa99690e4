// Flash attention: the softmax runs online, so the scores are never stored.
#include <array>
#include <cmath>

#include "compiler/graph/compose.h"
#include "compiler/targets/attention/batch_offsets.h"
#include "compiler/targets/attention/formulas.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

using fmt::format;
using enum ScoreSpace::Axis;

bool is_same_for_all_keys(const Operand& mask, DType /*type*/) { return mask.strides[3].is(0); }

// The library finds the visible keys exactly in a mask that is stored, so one that takes no more memory than
// the model's own tensors is.
void store_small_mask(AttentionProblem& problem) {
  const ScoreSpace space(problem.query.builder(), problem.score_shape());
  Expr& shows = problem.formulas.shows;
  if (problem.mask || shows.is_true() || (space.varies_with_both(shows) && !space.reads_matrix(shows)))
    return;
  problem.mask = broadcast_to(space.stored(shows), space.shape());
  shows = boolean(true);
}

// Prints the functions of a cpu::ScoreFormulas.
class FormulaPrinter {
 public:
  explicit FormulaPrinter(CallSource& source)
      : routine_(source.routine()), out_(source.printer().out()), formulas_(source.call()) {}

  std::string print() {
    if (!formulas_.changes_score() && formulas_.shows.is_true()) return "{}";
    return designated({{"closure", "arguments"},
                       {"across_queries", print_adjustment("across_queries", query)},
                       {"along_keys", print_adjustment("along_keys", key)},
                       {"coverage", formulas_.shows.is_true() ? "nullptr" : print_coverage()},
                       {"covers_by_head", covers_by_head() ? "true" : "false"}});
  }

 private:
  bool covers_by_head() const {
    const auto varies = [&](Expr bound) { return contains(bound, formulas_.axes[head]); };
    return !formulas_.shows.is_true() && (varies(formulas_.may_show) || varies(formulas_.shows_all));
  }

  void open_function(Printer& printer, std::string_view name, std::string_view parameters) {
    printer.open(format("const auto {} = [](const void* shared, i64 batch, i64 head, {})", name, parameters));
    out_.line("const auto* arguments = (const rt::Slot*)shared;");
    unpack_arguments(routine_, printer);
    const std::array names{"batch", "head", "query", "key"};
    for (size_t i = 0; i < names.size(); ++i) printer.name(formulas_.axes[i], names[i]);
  }

  std::string print_coverage() {
    Printer printer(out_);
    open_function(printer, "coverage", "i64 query, i64 key");
    out_.line("return Coverage{{{}}};",
              listed(printer.scalars(Exprs{formulas_.may_show, formulas_.shows_all})));
    printer.close("};");
    return "coverage";
  }

  std::string print_adjustment(const std::string& name, ScoreSpace::Axis lanes) {
    Printer printer(out_);
    open_function(printer, name, "const ScoreBlock& given");
    out_.line("const ScoreBlock block = given;");
    if (!formulas_.shows.is_true()) {
      printer.open("if (block.is_masked)");
      print_loops(printer, select(formulas_.shows, formulas_.score, lowest_value(DType::f32)), lanes);
      out_.line("return;");
      printer.close();
    }
    if (formulas_.changes_score()) print_loops(printer, formulas_.score, lanes);
    printer.close("};");
    return name;
  }

  void print_loops(Printer& printer, Expr score, ScoreSpace::Axis lanes) {
    const std::string_view inner = lanes == query ? "query" : "key";
    const std::string_view outer = lanes == query ? "key" : "query";
    printer.open(format("for (i64 {0} = block.{0}_begin; {0} < block.{0}_end; ++{0})", outer));
    out_.line("f32* const row = block.scores + ({0} - block.{0}_begin) * block.stride - block.{1}_begin;",
              outer, inner);
    printer.open(format(
        "for_each_vector<1, 1>(block.{0}_begin, block.{0}_end, [&](i64 {0}, auto span) INGOT_BODY", inner));
    printer.vectorise(formulas_.axes[lanes]);
    out_.line("const auto scaled = load(row + {}, span);", inner);
    printer.name_vector(scaled_product(), "scaled");
    const std::string adjusted = printer.vector(score);
    out_.line("store(row + {}, {}, span);", inner, adjusted);
    printer.close("});");
    printer.close();
  }

  const Routine& routine_;
  SourceText& out_;
  BoundFormulas formulas_;
};

class FlashAttention final : public LibraryKernel {
 public:
  FlashAttention() : LibraryKernel("flash attention", Attention::kind) {}

  Lowered lower(const Application& attention, const Selection& /*selection*/) const override {
    const Tensor result = attention.result();
    if (!computes_in_float32(result)) return not_float32;
    AttentionProblem problem = with_mask_as_formula(AttentionProblem::of(attention));
    // Even if hidden keys are filled: the library then gives the mean of all values to a query that sees
    // none.
    extract_causality(problem);
    store_small_mask(problem);
    if (const auto declined = finish_formulas(problem)) return *declined;
    problem.query = cast(problem.query, DType::f32);
    if (problem.mask && problem.mask->dtype() != DType::boolean)
      problem.mask = cast(*problem.mask, DType::f32);
    return Tensors{
        cast(call(attention.builder(), with_batch_offsets(problem, 1), result.shape(), DType::f32)[0],
             result.dtype())};
  }

  Contract contract(const Node& node) const override {
    return attention_contract(node, {.innermost_axis = 3},
                              {.innermost_axis = 3, .also_accepts = is_same_for_all_keys});
  }

  void emit(CallSource& source) const override {
    const step::LibraryCall& call = source.call();
    const auto& operation = call.operation<Attention>();
    const AttentionRules& rules = operation.rules();
    Fields fields{{"query", source.view(source.operand(Attention::query))},
                  {"key", source.view(source.operand(Attention::key))},
                  {"value", source.view(source.operand(Attention::value))},
                  {"result", source.view(call.result())}};
    if (operation.has_mask()) {
      const Operand& mask = source.operand(Attention::mask);
      fields.emplace_back(source.type_of(mask) == DType::boolean ? "allowed" : "bias", source.view(mask));
    }
    fields.emplace_back("scale", source.scalar(cast(Attention::scale(call.composite), DType::f32)));
    fields.emplace_back("is_causal", source.scalar(boolean(rules.is_causal)));
    const std::string_view without_keys = rules.is_zero_without_keys ? "zeros" : "nan";
    fields.emplace_back("without_keys",
                        format("WithoutKeys::{}", std::isfinite(rules.hidden_score) ? "mean" : without_keys));
    fields.emplace_back("formulas", FormulaPrinter(source).print());
    fields.emplace_back("key_type", runtime_type(source.type_of(source.operand(Attention::key))));
    if (operation.has_offsets(call.composite)) {
      fields.emplace_back("key_offsets", source.address(call.operands.end()[-2]));
      fields.emplace_back("value_offsets", source.address(call.operands.back()));
    }
    source.invoke(library_header, "attention", fields);
  }
};

}  // namespace

const Implementation& flash_attention() { return instance_of<FlashAttention>(); }

}  // namespace ingot::codegen::cpu
