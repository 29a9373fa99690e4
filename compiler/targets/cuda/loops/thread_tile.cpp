#include "compiler/targets/cuda/loops/thread_tile.h"

#include <algorithm>
#include <bit>
#include <set>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/nests/nest.h"

namespace ingot::codegen::cuda {
namespace {

// Between the levels of kernels and those of nests.
enum Level : uint16_t { lane_level = 900, iteration_level };

constexpr int vector_bytes = 16;
constexpr int most_lanes = 8;
constexpr int64_t shortest_ragged_row = 64;  // In a shorter one, the ends would be most of the work.

// The first store along `axis`, or else the first load.
Expr main_offset_of(const std::vector<Statement>& statements, Expr axis) {
  Exprs offsets;
  for (const Statement& statement : statements) {
    if (statement.kind == Statement::Kind::store) offsets.push_back(statement.offset);
  }
  for (const Expr read : loads_of(statements)) offsets.push_back(read.subscripts()[0]);
  const auto found = std::ranges::find_if(
      offsets, [&](Expr offset) { return is_contiguous(offset, axis) && !offset.has_load(); });
  return found == offsets.end() ? Expr() : *found - axis;
}

// Whether `offset` is a multiple of `lanes` at every point, as the host can compute it.
Expr is_always_aligned(Expr offset, int lanes) {
  const Exprs axes = collect(offset, Op::axis);
  Expr is_aligned = substitute(offset, axes, Exprs(axes.size(), 0)) % lanes == 0;
  for (const Expr axis : axes) {
    const Expr stride = stride_along(offset, axis);
    if (stride.is_null() || stride.has_axis()) return boolean(false);
    is_aligned = is_aligned && stride % lanes == 0;
  }
  return is_aligned;
}

}  // namespace

Expr ThreadTile::lane() const { return axis(lane_level, lanes); }
Expr ThreadTile::iteration() const { return axis(iteration_level, iterations); }

Expr ThreadTile::placed(Expr expr) const {
  return rewrite_upward(substitute(expr, axes, positions), [&](Expr part) {
    if (part.op() == Op::add && part.dtype() == DType::index) return recombine(part);
    if (lanes == 1 || !is_index_inequality(part) || !contains(part, lane())) return part;
    // A bound that falls between iterations is the same for all lanes.
    const Expr coarse_margin = margin_of(part) / lanes;
    return contains(coarse_margin, lane()) ? part : coarse_margin >= 0;
  });
}

bool Sizes::is_multiple(Expr value, int power_of_two) const {
  return trailing_zeros(value) >= std::countr_zero(static_cast<unsigned>(power_of_two));
}

int Sizes::trailing_zeros(Expr value) const {
  if (value.dtype() != DType::index) return 0;
  if (const auto known = value.as_int()) return std::countr_zero(static_cast<uint64_t>(*known));
  for (size_t i = 0; value.op() == Op::symbol && i < routine_.parameters.size(); ++i) {
    if (same(value, routine_.parameters[i]) && routine_.arguments[i].op() != Op::symbol)
      return trailing_zeros(routine_.arguments[i]);
  }
  const Op op = value.op();
  if (op != Op::mul && op != Op::add && op != Op::min && op != Op::max && op != Op::mod && op != Op::select)
    return 0;
  int zeros = op == Op::mul ? 0 : 64;
  for (const Expr operand : value.operands().subspan(op == Op::select ? 1 : 0)) {
    zeros = op == Op::mul ? zeros + trailing_zeros(operand) : std::min(zeros, trailing_zeros(operand));
  }
  return zeros;
}

VectorLoops::VectorLoops(const Sizes& sizes, const std::vector<Loop>& loops, int lanes,
                         const std::vector<Statement>& statements, Ends ends)
    : inner_(innermost_of(loops)), lanes_(lanes), is_whole_(sizes.is_multiple(inner_.extent, lanes)) {
  std::ranges::copy_if(loops, std::back_inserter(outer_),
                       [](const Loop& loop) { return !loop.extent.is(1); });
  if (!outer_.empty()) outer_.pop_back();
  const Expr offset = ends == Ends::as_they_lie ? Expr() : main_offset_of(statements, inner_.axis);
  if (!offset.is_null() && !sizes.is_multiple(offset, lanes)) {
    main_offset_ = offset;
    slack_ = select(is_always_aligned(offset, lanes), 0, lanes - 1);
    is_whole_ = false;
  }
  has_ends_apart_ = ends == Ends::apart && !is_whole_ && outer_.empty() &&
                    inner_.extent.range().high >= shortest_ragged_row;
}

Expr VectorLoops::count() const {
  if (has_ends_apart_) return inner_.extent / lanes_;
  return product(extents_of(outer_)) * ceil_div(inner_.extent + slack_, lanes_);
}

VectorLoops::Vectors VectorLoops::whole_vectors(const ThreadTile& thread_tile) const {
  const Expr first = main_offset_.is_null() ? Expr(0) : -thread_tile.placed(main_offset_) % lanes_;
  return {first, max(thread_tile.placed(inner_.extent) - first, 0) / lanes_};
}

Expr VectorLoops::end_points(const ThreadTile& thread_tile) const {
  return select(thread_tile.is_live,
                thread_tile.placed(inner_.extent) - whole_vectors(thread_tile).count * lanes_, 0);
}

ThreadTile VectorLoops::extend_to_end_point(ThreadTile thread_tile, Expr point) const {
  const Vectors vectors = whole_vectors(thread_tile);
  thread_tile.axes.push_back(inner_.axis);
  thread_tile.positions.push_back(point + select(point < vectors.first, 0, vectors.count * lanes_));
  thread_tile.is_live = boolean(true);
  return thread_tile;
}

ThreadTile VectorLoops::extend(ThreadTile thread_tile, Expr step) const {
  if (has_ends_apart_) {
    const Vectors vectors = whole_vectors(thread_tile);
    const Expr start = vectors.first + step * lanes_;
    if (!main_offset_.is_null()) thread_tile.aligned_offset = thread_tile.placed(main_offset_) + start;
    thread_tile.is_live = thread_tile.is_live && step < vectors.count;
    thread_tile.lanes = lanes_;
    thread_tile.axes.push_back(inner_.axis);
    thread_tile.positions.push_back(start + thread_tile.lane());
    return thread_tile;
  }
  Shape shape = joined(extents_of(outer_), {ceil_div(inner_.extent + slack_, lanes_)});
  for (Expr& extent : shape) extent = thread_tile.placed(extent);
  // Nothing is assumed of the outermost digit, since the step may lie past the last.
  Index digits(shape.size());
  Expr rest = step;
  for (size_t i = shape.size() - 1; i > 0; --i) {
    const Expr radix = max(shape[i], 1);
    digits[i] = rest % radix;
    rest = rest / radix;
  }
  digits[0] = rest;
  thread_tile.is_live = thread_tile.is_live && step < product(shape);
  for (size_t i = 0; i < outer_.size(); ++i) {
    thread_tile.axes.push_back(outer_[i].axis);
    thread_tile.positions.push_back(digits[i]);
  }

  Expr start = digits.back() * lanes_;
  if (!main_offset_.is_null()) {
    const Expr row_offset = thread_tile.placed(main_offset_);
    start = start - row_offset % lanes_;
    thread_tile.aligned_offset = row_offset + start;
  }
  if (!is_whole_) {
    thread_tile.start = start;
    thread_tile.extent = thread_tile.placed(inner_.extent);
    thread_tile.is_live = thread_tile.is_live && max(start, 0) < thread_tile.extent;
  }
  if (lanes_ > 1) thread_tile.lanes = lanes_;
  thread_tile.axes.push_back(inner_.axis);
  thread_tile.positions.push_back(lanes_ > 1 ? start + thread_tile.lane() : start);
  return thread_tile;
}

int lanes_for(const Sizes& sizes, const std::vector<Statement>& statements, const Loop& loop) {
  int narrowest = vector_bytes;
  const auto note = [&](int bytes) { narrowest = std::min(narrowest, bytes); };
  for (const Statement& statement : statements) {
    if (statement.kind != Statement::Kind::store) continue;
    if (statement.combine || !is_contiguous(statement.offset, loop.axis)) return 1;
    note(sizes.element_bytes(statement.buffer));
  }
  for (const Expr read : loads_of(statements)) {
    if (is_contiguous(read.subscripts()[0], loop.axis)) note(byte_size(read.dtype()));
  }
  int lanes = std::min(vector_bytes / narrowest, most_lanes);
  while (loop.extent.range().high < shortest_ragged_row && !sizes.is_multiple(loop.extent, lanes)) lanes /= 2;
  return lanes;
}

Loop innermost_of(const std::vector<Loop>& loops) {
  const auto found =
      std::find_if(loops.rbegin(), loops.rend(), [](const Loop& loop) { return !loop.extent.is(1); });
  return found == loops.rend() ? Loop{} : *found;
}

std::vector<Statement> all_statements(const Kernel& kernel) {
  std::vector<Statement> all;
  for (const Stage& stage : kernel.stages) std::ranges::copy(stage.statements, std::back_inserter(all));
  return all;
}

Exprs loads_of(const std::vector<Statement>& statements) {
  Exprs loads;
  std::set<Expr, ExprOrder> seen;
  for (const Statement& statement : statements) {
    for (const Expr expr : {statement.value, statement.offset, statement.mask}) {
      for (const Expr read : collect(expr, Op::load)) {
        if (!read.subscripts().empty() && seen.insert(read).second) loads.push_back(read);
      }
    }
  }
  return loads;
}

bool is_contiguous(Expr offset, Expr axis) {
  const Expr stride = stride_along(offset, axis);
  return !stride.is_null() && stride.is(1);
}

}  // namespace ingot::codegen::cuda
