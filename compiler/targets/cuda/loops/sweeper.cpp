#include "compiler/targets/cuda/loops/sweeper.h"

#include <algorithm>

#include "compiler/expr/index_algebra.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using Kind = Statement::Kind;

Expr at_first_lane(Expr expr, const Walk& walk) { return substitute(expr, Exprs{walk.lane()}, Exprs{0}); }

Expr is_lane_live(const Walk& walk) {
  if (walk.start.is_null()) return walk.is_live;
  const Expr position = walk.start + walk.lane();
  return walk.is_live && position >= 0 && position < walk.extent;
}

// A store rounds by itself.
Expr unrounded(Expr value) {
  return value.op() == Op::cast && is_half(value.dtype()) && is_float(value.operand(0).dtype()) &&
                 value.operand(0).dtype() != DType::f64
             ? value.operand(0)
             : value;
}

}  // namespace

void Sweeper::provide(BufferId source, std::string text, bool differs_by_lane) {
  provided_[source] = {std::move(text), differs_by_lane};
}

Sweeper::Statements Sweeper::placed(Statements statements, const Walk& walk) {
  for (Statement& statement : statements)
    transform_statement(statement, [&](Expr expr) { return walk.placed(expr); });
  return statements;
}

Sweeper::PackKey Sweeper::key_of(Expr read, const Walk& walk) {
  return {read.id(), is_lane_live(walk).id(), walk.trip().id(), walk.lane().id()};
}

bool Sweeper::varies(Expr expr, const Walk& walk) const {
  return contains(expr, walk.lane()) || std::ranges::any_of(collect(expr, Op::load), [&](Expr read) {
           return provided_.contains(read.source()) && provided_.at(read.source()).differs_by_lane;
         });
}

// Whether all lanes of an access move at once.
bool Sweeper::is_packed(BufferId buffer, Expr offset, Expr mask, const Walk& walk) const {
  return walk.lanes > 1 && !shared_.contains(buffer) && !provided_.contains(buffer) &&
         is_contiguous(offset, walk.lane()) && !varies(offset - walk.lane(), walk) && !varies(mask, walk);
}

// An expression of its own that prints as `text` until the open block closes.
Expr Sweeper::stand_in(Expr read, const std::string& text, Expr lane) {
  const Expr replacement = load(local_buffer(next_stand_in_++), read.dtype(), {&lane, 1});
  printer_.name(replacement, text);
  return replacement;
}

// With registers in place of the loads that have them, and the other loads made only where they are live.
Expr Sweeper::prepared(Expr expr, const Walk& walk) {
  return rewrite(expr, [&](Expr part) {
    if (part.op() != Op::load && !packs_.contains(key_of(part, walk))) return Expr();
    const auto [known, is_new] = stand_ins_.try_emplace(key_of(part, walk));
    if (!is_new) return known->second;
    if (const auto pack = packs_.find(key_of(part, walk)); pack != packs_.end()) {
      return known->second = stand_in(part, pack->second + "[trip][lane]", walk.lane());
    }
    if (const auto given = provided_.find(part.source()); given != provided_.end()) {
      return known->second =
                 stand_in(part, given->second.text, given->second.differs_by_lane ? walk.lane() : 0);
    }
    const Expr offset = prepared(part.subscripts()[0], walk);
    const Expr is_live =
        varies(part, walk) && !shared_.contains(part.source()) ? is_lane_live(walk) : walk.is_live;
    return known->second =
               load(part.source(), part.dtype(), {&offset, 1}, prepared(part.mask(), walk) && is_live);
  });
}

void Sweeper::open_unrolled(std::string_view counter, Expr axis, int count) {
  if (count == 1) {
    printer_.open("");
    return out_.line("constexpr int {} = 0;", counter);
  }
  out_.line("#pragma unroll");
  printer_.open(format("for (int {0} = 0; {0} < {1}; ++{0})", counter, count));
  printer_.name(axis, format("i64({})", counter));
}

void Sweeper::open_trips(const Walk& walk) {
  open_unrolled("trip", walk.trip(), walk.trips);
  stand_ins_.clear();
  const std::string is_live = printer_.scalar(walk.is_live);
  if (walk.start.is_null()) return out_.line("const Whole span{{{}}};", is_live);
  const std::string range = listed(printer_.scalars(Exprs{walk.start, walk.extent}));
  out_.line("const Part span = part_within<{}>({}).where({});", walk.lanes, range, is_live);
}

std::string Sweeper::first_address(BufferId buffer, Expr offset, const Walk& walk) {
  return format("{} + {}", printer_.pointer(buffer),
                printer_.scalar(prepared(at_first_lane(offset, walk), walk)));
}

std::string Sweeper::alignment(BufferId buffer, Expr offset, const Walk& walk) const {
  const int piece = std::min(walk.lanes, 16 / sizes_.element_bytes(buffer));
  const Expr first = at_first_lane(offset, walk);
  const bool is_aligned =
      sizes_.is_multiple(first, piece) ||
      (!walk.aligned_offset.is_null() && sizes_.is_multiple(recombine(first - walk.aligned_offset), piece));
  return is_aligned ? "aligned" : "unaligned";
}

std::string Sweeper::span_where(Expr mask) {
  return mask.is_true() ? "span" : format("span.where({})", printer_.scalar(mask));
}

void Sweeper::preload(const Statements& statements, const Walk& walk,
                      const std::function<bool(BufferId)>& is_ready) {
  std::vector<std::pair<Expr, std::string>> fresh;
  for (const Expr read : loads_of(placed(statements, walk))) {
    if (!is_packed(read.source(), read.subscripts()[0], read.mask(), walk) ||
        packs_.contains(key_of(read, walk)) ||
        !std::ranges::all_of(collect(read, Op::load), [&](Expr part) { return is_ready(part.source()); })) {
      continue;
    }
    fresh.emplace_back(read, format("x{}", pack_count_++));
    out_.line("Pack<{}, {}> {}[{}];", source_name_of(read.dtype()), walk.lanes, fresh.back().second,
              walk.trips);
  }
  if (fresh.empty()) return;
  open_trips(walk);
  for (const auto& [read, name] : fresh) {
    const Expr offset = read.subscripts()[0];
    const std::string from = first_address(read.source(), offset, walk);
    const std::string span = span_where(prepared(read.mask(), walk));
    out_.line("{}[trip] = load<{}, {}>({}, {});", name, walk.lanes, alignment(read.source(), offset, walk),
              from, span);
    packs_[key_of(read, walk)] = name;
  }
  printer_.close();
}

// Whether a trip accumulates in any case, which takes one choice afterwards in place of one for each lane.
bool Sweeper::is_undone_if_dead(const Statement& statement, const Walk& walk) const {
  return statement.kind == Kind::accumulate && statement.mask.is_true() && walk.lanes > 1 &&
         walk.start.is_null() && !provided_.at(statement.buffer).differs_by_lane;
}

void Sweeper::print_in_lane(const Statement& statement, Expr original_mask, const Walk& walk) {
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
                        is_float(value.dtype()) && !is_half(value.dtype());
    const std::string next =
        is_dot ? format("fma({}, {})", listed(printer_.scalars(value.operands())), total)
               : format("{}::combine({}, {})", reducer_name(statement.combine.value_or(Reducer::sum)), total,
                        printer_.scalar(value));
    if (is_undone_if_dead(statement, walk)) return out_.line("{} = {};", total, next);
    // A branch skips all of a trip's columns at once.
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

void Sweeper::sweep(const Statements& statements, const Walk& walk, Expr kept) {
  preload(statements, walk, [](BufferId) { return true; });
  std::string keeper;
  if (!kept.is_null() && !packs_.contains(key_of(walk.placed(kept), walk))) {
    keeper = format("x{}", pack_count_++);
    out_.line("{} {}[{}][{}];", register_type(kept.dtype()), keeper, walk.trips, walk.lanes);
  }
  open_trips(walk);
  Statements ready = placed(statements, walk);
  std::vector<std::string> stores(ready.size());  // Of whole packs.
  std::vector<std::string> undoings;
  for (size_t i = 0; i < ready.size(); ++i) {
    Statement& statement = ready[i];
    if (statement.kind == Kind::store && !statement.combine &&
        is_packed(statement.buffer, statement.offset, statement.mask, walk)) {
      const std::string to = first_address(statement.buffer, statement.offset, walk);
      const std::string span = span_where(prepared(statement.mask, walk));
      stores[i] =
          format("store<{}>({}, y{}, {});", alignment(statement.buffer, statement.offset, walk), to, i, span);
      out_.line("{} y{}[{}];", register_type(statement.value.dtype()), i, walk.lanes);
    }
    transform_statement(statement, [&](Expr expr) { return prepared(expr, walk); });
    if (is_undone_if_dead(statement, walk)) {
      const std::string& total = provided_.at(statement.buffer).text;
      out_.line("const auto before{} = {};", i, total);
      undoings.push_back(format("{0} = select(span.is_live, {0}, before{1});", total, i));
    }
    if (walk.lanes > 1) printer_.hoist(Exprs{statement.value, statement.mask}, Exprs{walk.lane()});
  }

  open_unrolled("lane", walk.lane(), walk.lanes);
  // Everything is read before anything is written, since a statement may overwrite what another reads.
  for (const Statement& statement : ready) {
    for (const Expr read : loads_of({statement})) printer_.scalar(read);
  }
  if (!keeper.empty())
    out_.line("{}[trip][lane] = {};", keeper, printer_.scalar(prepared(walk.placed(kept), walk)));
  for (size_t i = 0; i < ready.size(); ++i) {
    if (stores[i].empty()) {
      print_in_lane(ready[i], statements[i].mask, walk);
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
  if (!keeper.empty()) packs_[key_of(walk.placed(kept), walk)] = keeper;
}

}  // namespace ingot::codegen::cuda
