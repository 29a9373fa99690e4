#include "compiler/schedule/nests/fusion.h"

#include <algorithm>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

using Form = Kernel::Form;
using Kind = Statement::Kind;

enum Level : uint8_t { row_level, tile_level, column_level, first_stage_level };

Loop loop_at(int level, Expr extent) { return {axis(level, extent), extent}; }

Expr innermost_extent(const Nest& nest) { return nest.loops.empty() ? Expr(1) : nest.loops.back().extent; }

// The loop along which some load is contiguous, when it would be gathered along the innermost one.
std::optional<size_t> transposed_loop(const Nest& nest) {
  constexpr double shortest = 8;
  const auto is_long = [](const Loop& loop) {
    return !loop.extent.is_constant() || estimate(loop.extent) >= shortest;
  };
  if (!nest.may_transpose || nest.loops.size() < 2) return std::nullopt;
  for (const Expr read : nest.loads()) {
    for (size_t i = 0; i + 1 < nest.loops.size(); ++i) {
      if (is_long(nest.loops[i]) && is_transposed(read, nest.loops[i], nest.loops.back())) return i;
    }
  }
  return std::nullopt;
}

Kernel transposing_kernel(Nest nest, size_t position) {
  Kernel kernel{.form = Form::transposing, .row = {}, .tile = {}, .column = {}, .stages = {}};
  const Loop tile = nest.loops[position];
  const Loop column = nest.loops.back();
  nest.loops.pop_back();
  nest.loops.erase(nest.loops.begin() + static_cast<ptrdiff_t>(position));
  kernel.row = loop_at(row_level, product(extents_of(nest.loops)));
  kernel.tile = loop_at(tile_level, tile.extent);
  kernel.column = loop_at(column_level, column.extent);
  nest.substitute(joined(axes_of(nest.loops), {tile.axis, column.axis}),
                  joined(unflatten_index(kernel.row.axis, extents_of(nest.loops)),
                         {kernel.tile.axis, kernel.column.axis}));
  kernel.stages.push_back({{}, {nest.statement}});
  return kernel;
}

}  // namespace

Group::Group(Form form, Expr rows, Expr columns)
    : kernel_{.form = form,
              .row = loop_at(row_level, rows),
              .tile = {},
              .column = loop_at(column_level, columns),
              .stages = {}} {}

Group::Group(const Nest& first) {
  if (const auto position = first.rows.is_null() ? transposed_loop(first) : std::nullopt) {
    kernel_ = transposing_kernel(first, *position);
    members_.push_back(first);
    return;
  }
  if (!first.rows.is_null() && refit({Form::along_rows, first.rows, 1}, first)) return;
  const auto outer = std::span(first.loops).first(first.loops.size() - (first.loops.empty() ? 0 : 1));
  INGOT_ASSERT(refit({Form::across, product(extents_of(outer)), innermost_extent(first)}, first));
  kernel_.is_serial = first.is_serial;
  if (!exact_quotient(kernel_.row.extent, first.independent_parts).is_null())
    kernel_.independent_parts = first.independent_parts;
}

Group::Group(Expr rows, Expr columns, BufferId product, BufferId block, DType type, int parts)
    : Group(Form::across, rows, columns / parts) {
  is_epilogue_ = true;
  for (int part = 0; part < parts; ++part) {
    const Expr column = part * kernel_.column.extent + kernel_.column.axis;
    append({.buffer = product,
            .offset = kernel_.row.axis * columns + column,
            .value = load(block, type, {&column, 1})},
           {}, 0);
  }
}

// A longer kernel would save next to no traffic, while the time to compile it grows faster than its length.
bool Group::has_room_for(const Nest& nest) const {
  constexpr size_t most_members = 48;
  constexpr int highest_cost = 1200;
  if (members_.empty()) return true;
  const bool continues_join =
      members_.back().statement.buffer == nest.statement.buffer && nest.statement.kind == Kind::store;
  const int allowance = continues_join ? 2 : 1;
  return members_.size() < allowance * most_members &&
         cost_ + cost_of(nest.statement.value) <= allowance * highest_cost;
}

bool Group::join(const Nest& nest) {
  if (kernel_.form == Form::transposing || !has_room_for(nest)) return false;
  if (nest.rows.is_null() && transposed_loop(nest)) return false;
  if (is_epilogue_)
    return !nest.is_reduction && nest.rows.is_null() && nest.statement.kind == Kind::store && add(nest);

  if (kernel_.form == Form::along_rows) {
    if (nest.rows.is_null()) return !nest.is_reduction && keeps_threads_busy(nest) && add(nest);
    return same(nest.rows, kernel_.row.extent) && add(nest);
  }
  if (!nest.rows.is_null()) {
    Group by_rows(Form::along_rows, nest.rows, 1);
    return std::ranges::none_of(members_, &Nest::is_reduction) && by_rows.add(nest) &&
           std::ranges::all_of(members_,
                               [&](const Nest& member) { return by_rows.keeps_threads_busy(member); }) &&
           refit({Form::along_rows, nest.rows, 1}, nest);
  }
  // Where the nest's contiguous runs are shorter than the kernel's, the kernel's columns shrink to match.
  const Expr columns = innermost_extent(nest);
  const Expr runs = exact_quotient(kernel_.column.extent, columns);
  if (runs.is_null() || runs.is(1)) return add(nest);
  return columns.range().high >= 16 && refit({Form::across, kernel_.row.extent * runs, columns}, nest);
}

bool Group::join_unrelated(const Nest& nest) {
  const auto touches = [](const Nest& one, const Nest& other) {
    const BufferId written = other.statement.buffer;
    return one.statement.buffer == written || std::ranges::count(one.loads(), written, &Expr::source) > 0;
  };
  const auto is_unrelated = [&](const Nest& member) {
    return member.is_serial == nest.is_serial && same(member.independent_parts, nest.independent_parts) &&
           same(product(extents_of(member.loops)), product(extents_of(nest.loops))) &&
           !touches(member, nest) && !touches(nest, member);
  };
  Group own(nest);
  if (kernel_.form != Form::across || own.kernel_.form != Form::across || nest.is_reduction ||
      !has_room_for(nest) || !std::ranges::all_of(members_, is_unrelated))
    return false;
  if (add(nest)) return true;
  // Its runs are shorter. Nothing relates the members to it, so they may as well follow it.
  if (!std::ranges::all_of(members_, [&](const Nest& member) { return own.add(member); })) return false;
  *this = std::move(own);
  return true;
}

// A kernel along rows gives each thread whole rows, so a few short rows must not take on a lot of work.
bool Group::keeps_threads_busy(const Nest& nest) const {
  double longest = 8192;
  for (const Stage& stage : kernel_.stages)
    longest = std::max(longest, estimate_product(extents_of(stage.loops)));
  const Expr width = exact_quotient(product(extents_of(nest.loops)), kernel_.row.extent);
  if (width.is_null()) return false;
  const bool is_like_a_stage = std::ranges::any_of(
      kernel_.stages, [&](const Stage& stage) { return same(product(extents_of(stage.loops)), width); });
  return is_like_a_stage ||
         ((width.is_constant() || kernel_.row.extent.range().high >= 64) && estimate(width) <= 4 * longest);
}

bool Group::refit(Group fresh, const Nest& nest) {
  if (!std::ranges::all_of(members_, [&](const Nest& member) { return fresh.add(member); }) ||
      !fresh.add(nest)) {
    return false;
  }
  *this = std::move(fresh);
  return true;
}

// Puts the kernel's axes in place of the nest's, and returns the loops that are left for its stage.
std::optional<std::vector<Loop>> Group::bind_outer_loops(Nest& nest) const {
  const bool is_across = kernel_.form == Form::across;
  const Expr width = exact_quotient(product(extents_of(nest.loops)), kernel_.row.extent);
  if (width.is_null() || (is_across && !same(width, kernel_.column.extent))) return std::nullopt;
  const auto inner_count = nest.split_off_inner(width);
  if (!inner_count || (is_across && *inner_count > 1)) return std::nullopt;

  const std::vector<Loop> loops = nest.loops;
  const auto outer = std::span(loops).first(loops.size() - *inner_count);
  const auto inner = std::span(loops).last(*inner_count);
  Exprs from = axes_of(outer);
  Exprs to = unflatten_index(kernel_.row.axis, extents_of(outer));
  if (is_across && !inner.empty()) {
    from.push_back(inner[0].axis);
    to.push_back(kernel_.column.axis);
  }
  nest.substitute(from, to);

  const std::vector<Loop> left =
      is_across || nest.is_reduction ? nest.reduced : std::vector(inner.begin(), inner.end());
  std::vector<Loop> stage_loops;
  for (const Loop& loop : left) {
    if (is_across && !kernel_.column.axis.is_constant() && contains(loop.extent, kernel_.column.axis))
      return std::nullopt;
    const auto is_ours = [&](Expr read) { return row_widths_.contains(read.source()); };
    if (std::ranges::any_of(collect(loop.extent, Op::load), is_ours)) return std::nullopt;
    stage_loops.push_back(loop_at(first_stage_level + static_cast<int>(stage_loops.size()), loop.extent));
  }
  if (!left.empty()) nest.substitute(axes_of(left), axes_of(stage_loops));
  return stage_loops;
}

bool Group::is_within_row(BufferId buffer, Expr offset, Expr mask) const {
  const Expr row = kernel_.row.axis;
  if (row.is_constant()) return true;
  const Expr width = row_widths_.at(buffer);
  // An offset that is in bounds for the first row and the last is within its own row for all of them.
  const Expr within = offset - row * width;
  if (contains(within, row)) return (within >= 0 && within < width).is_true();
  return !contains(mask, row) || (within >= 0 && within < width).is_true();
}

// What `read` becomes in `stage`, or null if it would depend on another point's work.
Expr Group::forwarded(Expr read, size_t stage, std::vector<BufferId>& reread) const {
  const Expr offset = read.subscripts()[0];
  bool is_in_memory = kernel_.form == Form::along_rows && is_within_row(read.source(), offset, read.mask());
  for (size_t i = 0; i < kernel_.stages.size(); ++i) {
    for (const Statement& store : kernel_.stages[i].statements) {
      if (store.kind != Kind::store || store.buffer != read.source()) continue;
      if ((i == stage || kernel_.stages[i].loops.empty()) && same(store.offset, offset)) return store.value;
      is_in_memory = is_in_memory && i < stage && is_within_row(store.buffer, store.offset, boolean(true));
    }
  }
  if (!is_in_memory) return {};
  reread.push_back(read.source());
  return read;
}

// The statement with its loads of members' results resolved, if it can run in `stage`.
std::optional<Statement> Group::connected(Statement statement, size_t stage,
                                          std::vector<BufferId>& reread) const {
  bool is_possible = true;
  const auto is_finished = [&](Expr read) {
    for (size_t i = stage; i < kernel_.stages.size(); ++i) {
      for (const Statement& later : kernel_.stages[i].statements) {
        const Kind producer = read.subscripts().empty() ? Kind::accumulate : Kind::store;
        if (later.kind == producer && later.buffer == read.source()) return false;
      }
    }
    return true;
  };
  for (Expr* expr : {&statement.offset, &statement.value, &statement.mask}) {
    *expr = rewrite_upward(*expr, [&](Expr part) {
      if (part.op() != Op::load || !row_widths_.contains(part.source())) return part;
      const Expr value = forwarded(part, stage, reread);
      is_possible = is_possible && !value.is_null();
      return value.is_null() ? part : value;
    });
    is_possible = is_possible && std::ranges::all_of(collect(*expr, Op::load), is_finished);
  }
  return is_possible ? std::optional(std::move(statement)) : std::nullopt;
}

void Group::append(const Statement& statement, const std::vector<Loop>& loops, size_t stage) {
  if (stage == kernel_.stages.size()) kernel_.stages.push_back({loops, {}});
  kernel_.stages[stage].statements.push_back(statement);
  if (statement.kind != Kind::store) return;
  Expr& width = row_widths_.try_emplace(statement.buffer, 0).first->second;
  width = width + product(extents_of(loops));
}

size_t Group::stage_without_loops() const {
  const auto& stages = kernel_.stages;
  return stages.size() - (!stages.empty() && stages.back().loops.empty() ? 1 : 0);
}

bool Group::add(Nest nest) {
  const Nest original = nest;
  const auto loops = bind_outer_loops(nest);
  if (!loops) return false;

  // It shares the last stage with the same loops if it can, so that they share their loads.
  const auto& stages = kernel_.stages;
  size_t shared = stage_without_loops();
  if (!loops->empty())
    shared = shared > 0 && same(extents_of(stages[shared - 1].loops), extents_of(*loops)) ? shared - 1
                                                                                          : stages.size();
  for (const size_t stage : {shared, stages.size()}) {
    std::vector<BufferId> reread = reread_;
    auto statement = connected(nest.statement, stage, reread);
    if (!statement) continue;
    if (nest.is_reduction && !loops->empty()) {
      append({.kind = Kind::accumulate,
              .buffer = statement->buffer,
              .value = statement->value,
              .combine = statement->combine},
             *loops, stage);
      append({.buffer = statement->buffer, .offset = statement->offset, .value = local_of(*statement)}, {},
             stage_without_loops());
    } else {
      if (nest.is_reduction) statement->combine.reset();
      append(*statement, *loops, stage);
    }
    reread_ = std::move(reread);
    members_.push_back(original);
    cost_ += cost_of(original.statement.value);
    return true;
  }
  return false;
}

Kernel Group::finish(std::vector<Buffer>& buffers,
                     const std::function<bool(BufferId)>& is_read_elsewhere) const {
  const auto is_private = [&](BufferId id) {
    return buffers[id].kind == Buffer::Kind::workspace && !is_read_elsewhere(id);
  };
  const auto is_reread = [&](BufferId id) { return std::ranges::find(reread_, id) != reread_.end(); };
  for (const BufferId id : reread_) {
    if (!is_private(id)) continue;
    buffers[id].kind = Buffer::Kind::row;
    buffers[id].shape = {row_widths_.at(id)};
  }
  const auto within_row = [&](BufferId id, Expr offset) {
    return buffers[id].kind == Buffer::Kind::row ? offset - kernel_.row.axis * row_widths_.at(id) : offset;
  };
  const auto load_within_row = [&](Expr part) {
    if (part.op() != Op::load || part.subscripts().empty()) return part;
    return with_operands(part, Exprs{part.mask(), within_row(part.source(), part.subscripts()[0])});
  };

  Kernel kernel = kernel_;
  for (Stage& stage : kernel.stages) {
    std::erase_if(stage.statements, [&](const Statement& statement) {
      return statement.kind == Kind::store && is_private(statement.buffer) && !is_reread(statement.buffer);
    });
    if (reread_.empty()) continue;
    for (Statement& statement : stage.statements) {
      for (Expr* expr : {&statement.value, &statement.mask}) *expr = rewrite_upward(*expr, load_within_row);
      if (statement.kind == Kind::store) statement.offset = within_row(statement.buffer, statement.offset);
    }
  }
  std::erase_if(kernel.stages, [](const Stage& stage) { return stage.statements.empty(); });
  return kernel;
}

}  // namespace ingot
