// Reshapes a nest's loops so that its innermost one is long, contiguous and free of division and masks.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/expr/index_algebra.h"
#include "compiler/expr/polynomial.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/nests/nest.h"

namespace ingot {
namespace {

bool is_polynomial(Expr expr) {
  return expr.dtype() == DType::index && (expr.op() == Op::add || expr.op() == Op::mul);
}

// Each whole polynomial in the nest that involves an axis.
Exprs polynomials_of(const Nest& nest) {
  Exprs found;
  const auto note = [&](Expr expr) {
    if (expr.has_axis() && (is_polynomial(expr) || expr.op() == Op::axis)) found.push_back(expr);
  };
  for (const Expr root : nest.expressions()) {
    note(root);
    visit(root, [&](Expr part) {
      if (!is_polynomial(part)) std::ranges::for_each(part.operands(), note);
    });
  }
  return found;
}

// A loop, and a length at which cutting it would remove a division.
struct Period {
  size_t loop;
  Expr length;
};

std::vector<Period> periods_of(const Nest& nest, const std::vector<Loop>& loops) {
  std::vector<Period> periods;
  for (const Expr root : nest.expressions()) {
    Exprs divisions = collect(root, Op::floor_div);
    std::ranges::copy(collect(root, Op::mod), std::back_inserter(divisions));
    for (const Expr division : divisions) {
      const Expr divisor = division.operand(1);
      if (division.dtype() != DType::index || divisor.has_axis() || divisor.has_load() ||
          divisor.range().low < 0)
        continue;
      for (size_t i = 0; i < loops.size(); ++i) {
        const auto [axis, extent] = loops[i];
        const Expr stride = stride_along(division.operand(0), axis);
        if (stride.is_null() || stride.is(0) || extent.has_axis() || extent.has_load()) continue;
        const Expr length = exact_quotient(divisor, stride);
        const Expr repeats = length.is_null() ? length : exact_quotient(extent, length);
        if (!repeats.is_null() && !repeats.is(1) && !length.is(1) && length.range().low >= 0)
          periods.push_back({i, length});
      }
    }
  }
  return periods;
}

bool splits_one_loop(Nest& nest, std::vector<Loop>& loops) {
  std::vector<Period> periods = periods_of(nest, loops);
  const auto leaves_fewer_than = [&](int64_t count) {
    return [&, count](const Period& each) {
      return each.loop + 1 == loops.size() && each.length.range().high < count;
    };
  };
  // A very short innermost loop would waste most of each vector. So would a short one that still gathers.
  if (std::ranges::any_of(periods, leaves_fewer_than(4))) std::erase_if(periods, leaves_fewer_than(16));
  if (periods.empty()) return false;
  const auto [position, length] = periods.front();
  const Loop whole = loops[position];
  const Loop outer = nest.new_loop(exact_quotient(whole.extent, length));
  const Loop inner = loops[position] = nest.new_loop(length);
  loops.insert(loops.begin() + static_cast<ptrdiff_t>(position), outer);
  nest.substitute({whole.axis}, {outer.axis * length + inner.axis});
  return true;
}

bool are_contiguous(const Exprs& polynomials, const Loop& outer, const Loop& inner) {
  if (outer.axis.is_constant() || inner.axis.is_constant() || inner.extent.has_axis()) return false;
  return std::ranges::all_of(polynomials, [&](Expr expr) {
    const Polynomial whole(expr);
    const Expr outer_stride = whole.split_on(outer.axis).first.to_expr();
    const Expr inner_stride = whole.split_on(inner.axis).first.to_expr();
    return !contains(inner_stride, inner.axis) && !contains(inner_stride, outer.axis) &&
           same(outer_stride, inner_stride * inner.extent);
  });
}

void merge_loops(Nest& nest, std::vector<Loop>& loops) {
  if (loops.size() < 2) return;
  Exprs polynomials = polynomials_of(nest);
  for (size_t i = loops.size() - 1; i > 0; --i) {
    const Loop outer = loops[i - 1];
    const Loop inner = loops[i];
    if (!are_contiguous(polynomials, outer, inner)) continue;
    loops[i - 1] = nest.new_loop(outer.extent * inner.extent);
    loops.erase(loops.begin() + static_cast<ptrdiff_t>(i));
    nest.substitute({outer.axis, inner.axis}, {0, loops[i - 1].axis});
    polynomials = polynomials_of(nest);
  }
}

// The positions along `loop` at which the value switches from one tensor to another.
Exprs cuts_along(const Nest& nest, const Loop& loop) {
  std::set<Expr, ExprOrder> found;
  for (const Expr choice : collect(nest.statement.value, Op::select)) {
    const Expr condition = choice.operand(0);
    if (!is_index_inequality(condition) || !choice.operand(1).has_load() || !choice.operand(2).has_load())
      continue;
    const Expr cut = margin_of(condition) + loop.axis + 1;
    if (loop.axis.is_constant() || cut.has_axis() || cut.has_load()) continue;
    found.insert(cut);
  }
  std::multimap<double, Expr> sorted;
  for (const Expr cut : found) sorted.emplace(estimate(cut), cut);
  Exprs cuts;
  for (const auto& [typical, cut] : sorted) cuts.push_back(cut);
  return cuts;
}

// Appends a nest for each stretch between `bounds`, from the first to the last of which loops[position] runs.
// Halving drops half of the joined tensors at each level, so no part has to look at them all.
void cut_loop(Nest nest, size_t position, std::span<const Expr> bounds, std::vector<Nest>& parts) {
  const Loop whole = nest.loops[position];
  if (whole.extent.is(0)) return;
  if (bounds.size() == 2) return parts.push_back(std::move(nest));
  const size_t middle = (bounds.size() - 1) / 2;
  for (const auto half : {bounds.first(middle + 1), bounds.subspan(middle)}) {
    Nest part = nest;
    const Loop loop = part.loops[position] = part.new_loop(half.back() - half.front());
    if (!loop.extent.is(0)) part.substitute({whole.axis}, {half.front() - bounds.front() + loop.axis});
    cut_loop(std::move(part), position, half, parts);
  }
}

}  // namespace

void normalise_loops(Nest& nest) {
  constexpr int most_splits = 12;
  for (int i = 0; i < most_splits; ++i) {
    if (!splits_one_loop(nest, nest.loops) && !splits_one_loop(nest, nest.reduced)) break;
  }
  merge_loops(nest, nest.loops);
  merge_loops(nest, nest.reduced);
}

std::vector<Nest> split_short_runs(Nest nest, int longest) {
  constexpr int64_t fewest_runs = 16;
  if (longest < 2 || nest.loops.empty() || product(extents_of(nest.loops)).range().high < 2 * fewest_runs)
    return {std::move(nest)};
  const auto is_short = [&](Expr length) { return length.is_constant() && length.range().high <= longest; };
  Nest runs = nest;
  if (!is_short(runs.loops.back().extent)) {
    const std::vector<Period> periods = periods_of(runs, runs.loops);
    const auto period = std::ranges::find_if(periods, [&](const Period& each) {
      return each.loop + 1 == runs.loops.size() && is_short(each.length);
    });
    if (period == periods.end()) return {std::move(nest)};
    runs.split(runs.loops.size() - 1, period->length);
  }
  const Loop run = runs.loops.back();
  runs.loops.pop_back();
  std::vector<Nest> parts(run.extent.range().high, runs);
  for (int64_t place = 0; Nest & part : parts) {
    part.substitute({run.axis}, {place++});
    normalise_loops(part);
  }
  const auto fills_vectors = [&](const Nest& part) {
    return !part.loops.empty() && part.loops.back().extent.range().high >= fewest_runs;
  };
  if (parts.size() > 2 && !std::ranges::all_of(parts, fills_vectors)) return {std::move(nest)};
  return parts;
}

std::vector<Nest> split_joins(Nest nest) {
  for (size_t position = 0; position < nest.loops.size(); ++position) {
    const Loop whole = nest.loops[position];
    Exprs bounds = cuts_along(nest, whole);
    if (bounds.empty()) continue;
    bounds.insert(bounds.begin(), 0);
    bounds.push_back(whole.extent);
    if (std::ranges::adjacent_find(bounds, [](Expr a, Expr b) { return !(a <= b).is_true(); }) !=
        bounds.end())
      continue;

    // The parts of one row go together, unless there are too few rows to share among threads.
    const Expr rows = product(extents_of(std::span(nest.loops).first(position)));
    const bool goes_by_rows = rows.range().high >= 16;
    std::vector<Nest> parts;
    cut_loop(std::move(nest), position, bounds, parts);
    for (Nest& part : parts) {
      if (part.loops[position].extent.is(1))
        part.loops.erase(part.loops.begin() + static_cast<ptrdiff_t>(position));
      normalise_loops(part);
      if (goes_by_rows) part.rows = rows;
    }
    return parts;
  }
  return {std::move(nest)};
}

}  // namespace ingot
