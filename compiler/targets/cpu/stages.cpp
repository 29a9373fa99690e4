// The loops inside one point of a kernel.
#include <algorithm>

#include "compiler/expr/index_algebra.h"
#include "compiler/expr/polynomial.h"
#include "compiler/schedule/estimate.h"
#include "compiler/targets/cpu/lookups.h"
#include "compiler/targets/cpu/routines.h"

namespace ingot::codegen::cpu {
namespace {

using fmt::format;
using Kind = Statement::Kind;

Exprs expressions_of(const Stage& stage) {
  Exprs all;
  for (const Statement& statement : stage.statements)
    all.insert(all.end(), {statement.value, statement.offset, statement.mask});
  return all;
}

int cost_of(const Stage& stage) {
  int cost = 0;
  for (const Statement& statement : stage.statements) cost += 1 + ingot::cost_of(statement.value);
  return cost;
}

std::vector<const Statement*> accumulations_of(const Stage& stage) {
  std::vector<const Statement*> all;
  for (const Statement& statement : stage.statements) {
    if (statement.kind == Kind::accumulate) all.push_back(&statement);
  }
  return all;
}

// Whether the statement is a sum of floats with so many terms that it must be taken in blocks.
bool needs_cascade(const Statement& accumulate, const Stage& stage, int64_t most_terms) {
  double terms = 1;
  for (const Loop& loop : stage.loops) terms *= static_cast<double>(loop.extent.range().high);
  return accumulate.combine == Reducer::sum && is_float(accumulate.value.dtype()) &&
         terms > static_cast<double>(most_terms);
}

// The first statements, if they store each element of a short run in turn. Else none.
std::span<const Statement> interleaved_stores(std::span<const Statement> statements, Expr lane_axis) {
  const Statement& first = statements.front();
  const Expr stride = first.offset.has_load() ? Expr() : stride_along(first.offset, lane_axis);
  const int64_t count = stride.is_null() ? 0 : stride.as_int().value_or(0);
  if (count < 2 || count > std::ssize(statements)) return {};
  for (int64_t place = 0; const Statement& store : statements.first(count)) {
    if (store.kind != Kind::store || store.buffer != first.buffer || !store.mask.is_true() || store.combine ||
        !(store.offset - first.offset).is(place++) ||
        std::ranges::count(collect(store.value, Op::load), first.buffer, &Expr::source) > 0)
      return {};
  }
  return statements.first(count);
}

// Such a statement need neither widen nor round.
bool only_moves_halves(const Statement& store, Expr lane_axis) {
  const Expr read = store.value;
  const auto is_contiguous = [&](Expr offset) {
    return !contains(offset - lane_axis, lane_axis) &&
           std::ranges::none_of(collect(offset, Op::load),
                                [](Expr index) { return index.subscripts().empty(); });
  };
  return store.kind == Kind::store && store.mask.is_true() && !store.combine && read.op() == Op::load &&
         is_half(read.dtype()) && read.mask().is_true() && !read.subscripts().empty() &&
         !lane_axis.is_constant() && is_contiguous(store.offset) && is_contiguous(read.subscripts()[0]);
}

// Whether the kernel folds so few columns, with so little work, that their accumulators may stay in
// registers.
bool folds_few_columns(const Kernel& kernel) {
  constexpr int64_t most_columns = 128, most_cost = 48;
  const auto folds = std::ssize(statements_of(kernel, Kind::accumulate));
  return kernel.form == Kernel::Form::across && kernel.column.extent.is_constant() && folds > 0 &&
         kernel.column.extent.range().high <= most_columns / folds &&
         std::ranges::all_of(kernel.stages, [](const Stage& stage) { return cost_of(stage) <= most_cost; });
}

std::string identity_text(const Statement& accumulate) {
  return literal_text(identity_of(accumulate.combine.value_or(Reducer::sum), accumulate.value.dtype()));
}

std::string reducer_and_type(const Statement& accumulate) {
  return format("{}, {}", reducer_name(accumulate.combine.value_or(Reducer::sum)),
                register_type(accumulate.value.dtype()));
}

}  // namespace

int64_t known_multiple(Expr size) {
  Monomial common{64};
  const Polynomial polynomial(size);
  for (const Monomial& term : polynomial.terms()) common = common_factor(common, term);
  return common.coefficient < 8 ? 1 : common.coefficient;
}

StagePrinter::StagePrinter(const Kernel& kernel, Printer& printer) : kernel_(kernel), printer_(printer) {
  for (const Statement* accumulate : statements_of(kernel, Kind::accumulate)) {
    accumulators_.emplace(accumulate->buffer, format("a{}", accumulators_.size()));
  }
}

void StagePrinter::close(int blocks) {
  for (int i = 0; i < blocks; ++i) printer_.close();
}

// Opens the stage's block and `loops`, computing each value as far out as it can be. Returns the blocks'
// count.
int StagePrinter::open_loops(const Stage& stage, std::span<const Loop> loops, Exprs pending) {
  // A load may leave a loop only if the loop runs at all.
  std::vector<std::string> conditions;
  for (const Loop& loop : stage.loops) {
    if (!loop.extent.is_constant()) conditions.push_back(printer_.scalar(loop.extent) + " > 0");
  }
  printer_.open(conditions.empty() ? "" : format("if ({})", listed(conditions, " && ")));
  const Exprs exprs = expressions_of(stage);
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) pending.push_back(loop->axis);
  for (size_t depth = 0; depth < loops.size(); ++depth) {
    printer_.hoist(exprs, pending);
    pending.pop_back();
    printer_.open(
        format("for (i64 i{0} = 0; i{0} < {1}; ++i{0})", depth, printer_.scalar(loops[depth].extent)));
    printer_.name(loops[depth].axis, format("i{}", depth));
  }
  printer_.hoist(exprs, pending);
  return 1 + static_cast<int>(loops.size());
}

// A kernel that passes over its data several times leaves memory idle during all passes but the first, and
// the hardware cannot foresee where the next tile lies. So the costliest stage fetches for the next item.
std::vector<std::pair<BufferId, Expr>> StagePrinter::accesses_to_fetch(const Stage& stage) const {
  std::vector<std::pair<BufferId, Expr>> accesses;
  const auto add = [&](BufferId buffer, Expr offset, Expr axis, int64_t distance) {
    const Expr stride = offset.has_load() ? Expr() : stride_along(offset, axis);
    const auto is_known = [&](const auto& access) { return access.first == buffer; };
    if (stride.is_null() || stride.is(0) || std::ranges::any_of(accesses, is_known)) return;
    accesses.emplace_back(buffer, offset + stride * distance);
  };
  if (kernel_.form == Kernel::Form::transposing) {
    constexpr int64_t rows_ahead = 8;
    const Statement& store = stage.statements[0];
    const bool stores_in_tile = !fetches_operands_when.empty();
    if (!stores_in_tile) add(store.buffer, store.offset, kernel_.tile.axis, tile_size);
    for (const Expr read : stores_in_tile ? collect(store.value, Op::load) : Exprs()) {
      if (contains(read, kernel_.column.axis))
        add(read.source(), read.subscripts()[0], kernel_.tile.axis, rows_ahead);
    }
  }
  std::vector<const Stage*> passes;
  for (const Stage& each : kernel_.stages) {
    if (!each.loops.empty() &&
        std::ranges::equal(each.loops, stage.loops, [](Loop a, Loop b) { return same(a.axis, b.axis); })) {
      passes.insert(passes.begin(), &each);
    }
  }
  if (passes.size() < 2 ||
      &stage != *std::ranges::max_element(passes, {}, [](const Stage* pass) { return cost_of(*pass); })) {
    return accesses;
  }
  for (const Stage* pass : passes) {
    for (const Statement& statement : pass->statements) {
      for (const Expr read : collect(statement.value, Op::load)) {
        if (!read.subscripts().empty()) add(read.source(), read.subscripts()[0], kernel_.row.axis, 1);
      }
    }
  }
  return accesses;
}

// The store that the stage's vectors should be aligned for, if they are free to begin anywhere.
const Statement* StagePrinter::streamed_store(const Stage& stage, Expr axis) const {
  const bool has_fixed_lanes =
      kernel_.form == Kernel::Form::along_rows ? !accumulations_of(stage).empty() : !accumulators_.empty();
  if (has_fixed_lanes || kernel_.form == Kernel::Form::transposing) return nullptr;
  for (const Statement& store : stage.statements) {
    if (store.kind != Kind::store || !may_stream(store.buffer)) continue;
    const Expr stride = stride_along(store.offset, axis);
    if (!stride.is_null() && stride.is(1)) return &store;
  }
  return nullptr;
}

// The call of a loop over vectors, up to its last argument, which is the body.
std::string StagePrinter::vector_loop_head(const Stage& stage, Expr axis, const std::string& range,
                                           int64_t multiple) {
  if (folds_few_columns(kernel_))
    return format("for_each_of_few_vectors<{}>(", kernel_.column.extent.range().high);
  if (const Statement* store = multiple % 16 == 0 ? nullptr : streamed_store(stage, axis)) {
    return format("for_each_aligned_vector({} + {}, streams, {}, ", printer_.pointer(store->buffer),
                  printer_.scalar(store->offset - axis), range);
  }
  const bool is_short_fold =
      kernel_.form == Kernel::Form::along_rows && cost_of(stage) <= 6 && !accumulations_of(stage).empty();
  return is_short_fold ? format("for_each_vector<{}, 4>({}, ", multiple, range)
                       : format("for_each_vector<{}, 1>({}, ", std::min<int64_t>(multiple, 16), range);
}

void StagePrinter::open_vector_loop(const Stage& stage, Expr axis, const std::string& range,
                                    int64_t multiple) {
  const std::string head = vector_loop_head(stage, axis, range, multiple);
  const auto looked_up = rows_looked_up_later(kernel_, stage, axis);
  for (const auto& [buffer, offset] : looked_up) printer_.hoist({&offset, 1}, {&axis, 1});
  printer_.open(head + "[&](i64 column, auto span) INGOT_BODY");
  printer_.name(axis, "column");
  printer_.vectorise(lane_axis_ = axis);
  for (const auto& [buffer, offset] : looked_up)
    printer_.out().line("__builtin_prefetch({} + {});", printer_.pointer(buffer), printer_.scalar(offset));
  const std::string condition =
      fetches_operands_when.empty() ? "" : format("if ({}) ", fetches_operands_when);
  for (const auto& [buffer, offset] : accesses_to_fetch(stage))
    printer_.out().line("{}fetch_ahead({} + {});", condition, printer_.pointer(buffer),
                        printer_.scalar(offset));
}

void StagePrinter::print_check(const Statement& check, bool is_vectorised) {
  const int number = check_count_++;
  if (is_vectorised) {
    printer_.open(
        format("if (const Mask failed = both(live(span), {}); any(failed))", printer_.vector(check.mask)));
    printer_.out().line("failure->record({}, {}[first_true(failed)]);", number, printer_.vector(check.value));
  } else {
    printer_.open(format("if ({})", printer_.scalar(check.mask)));
    printer_.out().line("failure->record({}, {});", number, printer_.scalar(check.value));
  }
  printer_.close();
}

void StagePrinter::print_statements(const Stage& stage, bool is_vectorised,
                                    const std::string& accumulate_format) {
  for (size_t i = 0; i < stage.statements.size(); ++i) {
    const Statement& statement = stage.statements[i];
    const auto run =
        interleaved_stores(std::span(stage.statements).subspan(i), is_vectorised ? lane_axis_ : 0);
    if (!run.empty()) {
      std::vector<std::string> values;
      for (const Statement& store : run) values.push_back(printer_.vector(store.value));
      printer_.out().line("store_interleaved({}, span, {});",
                          printer_.address(statement.buffer, statement.offset), listed(values));
      i += run.size() - 1;
    } else if (is_vectorised && only_moves_halves(statement, lane_axis_)) {
      const std::string from = printer_.address(statement.value.source(), statement.value.subscripts()[0]);
      printer_.out().line("store_or_stream(raw({}), load(raw({}), span), span, {});",
                          printer_.address(statement.buffer, statement.offset), from,
                          may_stream(statement.buffer) ? "streams" : "false");
    } else if (statement.kind == Kind::check) {
      print_check(statement, is_vectorised);
    } else if (statement.kind == Kind::store) {
      printer_.dialect().streams_when = may_stream(statement.buffer) ? "streams" : "";
      printer_.store(statement);
    } else {
      printer_.out().line(fmt::runtime(accumulate_format), accumulators_.at(statement.buffer),
                          printer_.vector(statement.value));
    }
  }
}

void StagePrinter::print_along_row() {
  constexpr int64_t block_terms = 4096;
  SourceText& out = printer_.out();
  for (const Stage& stage : kernel_.stages) {
    if (stage.loops.empty()) {
      print_statements(stage, false, "");
      continue;
    }
    std::vector<std::string> cascading;
    for (const Statement* accumulate : accumulations_of(stage)) {
      const std::string& name = accumulators_.at(accumulate->buffer);
      out.line("RowAccumulator<{}> {}({});", reducer_and_type(*accumulate), name, identity_text(*accumulate));
      if (needs_cascade(*accumulate, stage, 2 * block_terms)) cascading.push_back(name);
    }
    const Loop& innermost = stage.loops.back();
    int blocks = open_loops(stage, std::span(stage.loops).first(stage.loops.size() - 1), {innermost.axis});
    std::string range = "0L, " + printer_.scalar(innermost.extent);
    if (!cascading.empty()) {
      const std::string extent = printer_.scalar(innermost.extent);
      printer_.open(format("for (i64 first = 0; first < {}; first += {})", extent, block_terms));
      range = format("first, min(first + {}, {})", block_terms, extent);
      ++blocks;
    }
    open_vector_loop(stage, innermost.axis, range, known_multiple(innermost.extent));
    print_statements(stage, true, "{}.add({}, span);");
    printer_.close("});");
    for (const std::string& name : cascading) out.line("{}.cascade();", name);
    close(blocks);
    for (const Statement* accumulate : accumulations_of(stage)) {
      const std::string& name = accumulators_.at(accumulate->buffer);
      out.line("const auto {0}_result = {0}.result();", name);
      printer_.name(local_of(*accumulate), name + "_result");
    }
  }
}

void StagePrinter::print_across_columns(int64_t most_columns, int64_t multiple) {
  SourceText& out = printer_.out();
  if (folds_few_columns(kernel_)) most_columns = kernel_.column.extent.range().high;
  Exprs locals;
  for (const Stage& stage : kernel_.stages) {
    std::vector<std::string> cascading;
    for (const Statement* accumulate : accumulations_of(stage)) {
      const std::string& name = accumulators_.at(accumulate->buffer);
      if (needs_cascade(*accumulate, stage, 256)) cascading.push_back(name);
      out.line("ColumnAccumulator<{}, {}, {}, {}> {}({}, column_begin, column_end);",
               reducer_and_type(*accumulate), most_columns, needs_cascade(*accumulate, stage, 256),
               folds_few_columns(kernel_), name, identity_text(*accumulate));
    }
    Exprs pending = locals;
    pending.push_back(kernel_.column.axis);
    const int blocks = open_loops(stage, stage.loops, pending);
    open_vector_loop(stage, kernel_.column.axis, "column_begin, column_end", multiple);
    for (const Expr local : locals)
      printer_.name_vector(local, accumulators_.at(local.source()) + ".result(column)");
    print_statements(stage, true, "{}.add(column, {});");
    printer_.close("});");
    for (const std::string& name : cascading) out.line("{}.cascade();", name);
    close(blocks);
    for (const Statement* accumulate : accumulations_of(stage)) locals.push_back(local_of(*accumulate));
  }
}

}  // namespace ingot::codegen::cpu
