#include "compiler/targets/cuda/loops/stage_printer.h"

#include <algorithm>

#include "compiler/expr/index_algebra.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using Kind = Statement::Kind;

Expr at_first_lane(Expr expr, const ThreadTile& thread_tile) {
  return substitute(expr, Exprs{thread_tile.lane()}, Exprs{0});
}

Expr is_lane_live(const ThreadTile& thread_tile) {
  if (thread_tile.start.is_null()) return thread_tile.is_live;
  const Expr position = thread_tile.start + thread_tile.lane();
  return thread_tile.is_live && position >= 0 && position < thread_tile.extent;
}

// A store rounds by itself.
Expr unrounded(Expr value) {
  return value.op() == Op::cast && is_narrow_float(value.dtype()) && is_float(value.operand(0).dtype()) &&
                 value.operand(0).dtype() != DType::f64
             ? value.operand(0)
             : value;
}

}  // namespace

void StagePrinter::provide(BufferId source, std::string text, bool differs_by_lane) {
  provided_[source] = {std::move(text), differs_by_lane};
}

StagePrinter::Statements StagePrinter::placed(Statements statements, const ThreadTile& thread_tile) {
  for (Statement& statement : statements)
    transform_statement(statement, [&](Expr expr) { return thread_tile.placed(expr); });
  return statements;
}

StagePrinter::PackKey StagePrinter::key_of(Expr read, const ThreadTile& thread_tile) {
  return {read.id(), is_lane_live(thread_tile).id(), thread_tile.iteration().id(), thread_tile.lane().id()};
}

bool StagePrinter::varies(Expr expr, const ThreadTile& thread_tile) const {
  return contains(expr, thread_tile.lane()) || std::ranges::any_of(collect(expr, Op::load), [&](Expr read) {
           return provided_.contains(read.source()) && provided_.at(read.source()).differs_by_lane;
         });
}

// Whether all lanes of an access move at once.
bool StagePrinter::is_packed(BufferId buffer, Expr offset, Expr mask, const ThreadTile& thread_tile) const {
  return thread_tile.lanes > 1 && !shared_.contains(buffer) && !provided_.contains(buffer) &&
         is_contiguous(offset, thread_tile.lane()) && !varies(offset - thread_tile.lane(), thread_tile) &&
         !varies(mask, thread_tile);
}

// An expression of its own that prints as `text` until the open block closes.
Expr StagePrinter::stand_in(Expr read, const std::string& text, Expr lane) {
  const Expr replacement = load(local_buffer(next_stand_in_++), read.dtype(), {&lane, 1});
  printer_.name(replacement, text);
  return replacement;
}

// With registers in place of the loads that have them, and the other loads made only where they are live.
Expr StagePrinter::prepared(Expr expr, const ThreadTile& thread_tile) {
  return rewrite(expr, [&](Expr part) {
    if (part.op() != Op::load && !packs_.contains(key_of(part, thread_tile))) return Expr();
    const auto [known, is_new] = stand_ins_.try_emplace(key_of(part, thread_tile));
    if (!is_new) return known->second;
    if (const auto pack = packs_.find(key_of(part, thread_tile)); pack != packs_.end()) {
      return known->second = stand_in(part, pack->second + "[iteration][lane]", thread_tile.lane());
    }
    if (const auto given = provided_.find(part.source()); given != provided_.end()) {
      return known->second =
                 stand_in(part, given->second.text, given->second.differs_by_lane ? thread_tile.lane() : 0);
    }
    const Expr offset = prepared(part.subscripts()[0], thread_tile);
    const Expr is_live = varies(part, thread_tile) && !shared_.contains(part.source())
                             ? is_lane_live(thread_tile)
                             : thread_tile.is_live;
    return known->second =
               load(part.source(), part.dtype(), {&offset, 1}, prepared(part.mask(), thread_tile) && is_live);
  });
}

void StagePrinter::open_unrolled(std::string_view counter, Expr axis, int count) {
  if (count == 1) {
    printer_.open("");
    return out_.line("constexpr int {} = 0;", counter);
  }
  out_.line("#pragma unroll");
  printer_.open(format("for (int {0} = 0; {0} < {1}; ++{0})", counter, count));
  printer_.name(axis, format("i64({})", counter));
}

void StagePrinter::open_iterations(const ThreadTile& thread_tile) {
  open_unrolled("iteration", thread_tile.iteration(), thread_tile.iterations);
  stand_ins_.clear();
  const std::string is_live = printer_.scalar(thread_tile.is_live);
  if (thread_tile.start.is_null()) return out_.line("const Whole span{{{}}};", is_live);
  const std::string range = listed(printer_.scalars(Exprs{thread_tile.start, thread_tile.extent}));
  out_.line("const Part span = part_within<{}>({}).where({});", thread_tile.lanes, range, is_live);
}

std::string StagePrinter::first_address(BufferId buffer, Expr offset, const ThreadTile& thread_tile) {
  return format("{} + {}", printer_.pointer(buffer),
                printer_.scalar(prepared(at_first_lane(offset, thread_tile), thread_tile)));
}

std::string StagePrinter::alignment(BufferId buffer, Expr offset, const ThreadTile& thread_tile) const {
  const int vector = std::min(thread_tile.lanes, 16 / sizes_.element_bytes(buffer));
  const Expr first = at_first_lane(offset, thread_tile);
  const bool is_aligned = sizes_.is_multiple(first, vector) ||
                          (!thread_tile.aligned_offset.is_null() &&
                           sizes_.is_multiple(recombine(first - thread_tile.aligned_offset), vector));
  return is_aligned ? "aligned" : "unaligned";
}

std::string StagePrinter::span_where(Expr mask) {
  return mask.is_true() ? "span" : format("span.where({})", printer_.scalar(mask));
}

void StagePrinter::preload(const Statements& statements, const ThreadTile& thread_tile,
                           const std::function<bool(BufferId)>& is_ready) {
  std::vector<std::pair<Expr, std::string>> fresh;
  for (const Expr read : loads_of(placed(statements, thread_tile))) {
    if (!((thread_tile.gathers_first && !provided_.contains(read.source())) ||
          is_packed(read.source(), read.subscripts()[0], read.mask(), thread_tile)) ||
        packs_.contains(key_of(read, thread_tile)) ||
        !std::ranges::all_of(collect(read, Op::load), [&](Expr part) { return is_ready(part.source()); })) {
      continue;
    }
    fresh.emplace_back(read, format("x{}", pack_count_++));
    out_.line("Pack<{}, {}> {}[{}];", source_name_of(read.dtype()), thread_tile.lanes, fresh.back().second,
              thread_tile.iterations);
  }
  if (fresh.empty()) return;
  open_iterations(thread_tile);
  if (thread_tile.gathers_first)
    out_.line("constexpr int lane = 0;");  // One load may give another's address.
  for (const auto& [read, name] : fresh) {
    const Expr offset = read.subscripts()[0];
    const std::string from = first_address(read.source(), offset, thread_tile);
    const std::string span = span_where(prepared(read.mask(), thread_tile));
    out_.line("{}[iteration] = load<{}, {}>({}, {});", name, thread_tile.lanes,
              alignment(read.source(), offset, thread_tile), from, span);
    packs_[key_of(read, thread_tile)] = name;
  }
  printer_.close();
}

// Whether an iteration accumulates in any case, which takes one choice afterwards in place of one for each
// lane.
bool StagePrinter::is_undone_if_dead(const Statement& statement, const ThreadTile& thread_tile) const {
  return statement.kind == Kind::accumulate && statement.mask.is_true() && thread_tile.lanes > 1 &&
         thread_tile.start.is_null() && !provided_.at(statement.buffer).differs_by_lane;
}

void StagePrinter::print_in_lane(const Statement& statement, Expr original_mask,
                                 const ThreadTile& thread_tile) {
  const std::string condition = statement.mask.is_true()
                                    ? "span.has(lane)"
                                    : format("span.has(lane) && {}", printer_.scalar(statement.mask));
  if (statement.kind == Kind::check) {
    const std::string shown = printer_.scalar(cast(statement.value, DType::i64));
    return out_.line("if ({}) fail_check(signals, {}, {});", condition, checks_.at(original_mask), shown);
  }
  const Expr value = statement.value;
  if (statement.kind == Kind::accumulate) {
    const std::string& total = provided_.at(statement.buffer).text;
    const bool is_dot = statement.combine == Reducer::sum && value.op() == Op::mul &&
                        is_float(value.dtype()) && !is_narrow_float(value.dtype());
    const std::string next =
        is_dot ? format("fma({}, {})", listed(printer_.scalars(value.operands())), total)
               : format("{}::combine({}, {})", reducer_name(statement.combine.value_or(Reducer::sum)), total,
                        printer_.scalar(value));
    if (is_undone_if_dead(statement, thread_tile)) return out_.line("{} = {};", total, next);
    // A branch skips all of an iteration's columns at once.
    if (provided_.at(statement.buffer).differs_by_lane)
      return out_.line("if ({}) {} = {};", condition, total, next);
    // Under a branch, a later stage could not reuse the value.
    return out_.line("{0} = select({1}, {2}, {0});", total, condition, next);
  }
  const std::string function =
      statement.combine ? format("combine_atomically<{}>", reducer_name(*statement.combine)) : "write";
  const std::string arguments =
      listed(printer_.scalars(Exprs{statement.offset, statement.combine ? value : unrounded(value)}));
  out_.line("if ({}) {}({} + {});", condition, function, printer_.pointer(statement.buffer), arguments);
}

void StagePrinter::print(const Statements& statements, const ThreadTile& thread_tile, Expr kept) {
  preload(statements, thread_tile, [](BufferId) { return true; });
  std::string keeper;
  if (!kept.is_null() && !packs_.contains(key_of(thread_tile.placed(kept), thread_tile))) {
    keeper = format("x{}", pack_count_++);
    out_.line("{} {}[{}][{}];", register_type(kept.dtype()), keeper, thread_tile.iterations,
              thread_tile.lanes);
  }
  open_iterations(thread_tile);
  Statements ready = placed(statements, thread_tile);
  std::vector<std::string> stores(ready.size());  // Of whole packs.
  std::vector<std::string> undoings;
  for (size_t i = 0; i < ready.size(); ++i) {
    Statement& statement = ready[i];
    if (statement.kind == Kind::store && !statement.combine &&
        is_packed(statement.buffer, statement.offset, statement.mask, thread_tile)) {
      const std::string to = first_address(statement.buffer, statement.offset, thread_tile);
      const std::string span = span_where(prepared(statement.mask, thread_tile));
      stores[i] = format("store<{}>({}, y{}, {});",
                         alignment(statement.buffer, statement.offset, thread_tile), to, i, span);
      out_.line("{} y{}[{}];", register_type(statement.value.dtype()), i, thread_tile.lanes);
    }
    transform_statement(statement, [&](Expr expr) { return prepared(expr, thread_tile); });
    if (is_undone_if_dead(statement, thread_tile)) {
      const std::string& total = provided_.at(statement.buffer).text;
      out_.line("const auto before{} = {};", i, total);
      undoings.push_back(format("{0} = select(span.is_live, {0}, before{1});", total, i));
    }
    if (thread_tile.lanes > 1)
      printer_.hoist(Exprs{statement.value, statement.mask}, Exprs{thread_tile.lane()});
  }

  open_unrolled("lane", thread_tile.lane(), thread_tile.lanes);
  // Everything is read before anything is written, since a statement may overwrite what another reads.
  for (const Statement& statement : ready) {
    for (const Expr read : loads_of({statement})) printer_.scalar(read);
  }
  if (!keeper.empty())
    out_.line("{}[iteration][lane] = {};", keeper,
              printer_.scalar(prepared(thread_tile.placed(kept), thread_tile)));
  for (size_t i = 0; i < ready.size(); ++i) {
    if (stores[i].empty()) {
      print_in_lane(ready[i], statements[i].mask, thread_tile);
    } else {
      out_.line("y{}[lane] = {};", i, printer_.scalar(unrounded(ready[i].value)));
    }
  }
  printer_.close();
  for (const std::string& store : stores) {
    if (!store.empty()) out_.add_line(store);
  }
  for (const std::string& undoing : undoings) out_.add_line(undoing);
  printer_.close();
  if (!keeper.empty()) packs_[key_of(thread_tile.placed(kept), thread_tile)] = keeper;
}

}  // namespace ingot::codegen::cuda
