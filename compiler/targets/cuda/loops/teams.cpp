// Kernels whose stages have loops. A team of threads (see kernels/cuda/team.h) shares each item: a row, or
// the columns of one step.
#include <algorithm>
#include <bit>

#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/nests/nest.h"
#include "compiler/targets/cuda/loops/kernel_frame.h"
#include "kernels/cuda/shared.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using Kind = Statement::Kind;
using ingot::cuda::across_threads;
using ingot::cuda::widest_team;

constexpr int usual_iterations = 4;
constexpr int64_t threads_of_a_gpu = 1 << 17;
constexpr int64_t longest_for_eight = 64;  // Steps that a team across of that many keeps in registers.

struct Layout {
  int width = 0;  // Of a team, or 0 if the host chooses it for each call.
  // One round of iterations covers each stage, so stages share their loads in registers.
  bool is_resident = false;
};

int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b == 0 ? 0 : 1); }

// The sum of exp(score - shift) after a maximum of the scores, which one pass over memory can do together.
struct RunningSum {
  size_t stage;
  Expr score;
  Expr shift;  // Of the maximum alone.
};

std::optional<RunningSum> find_running_sum(const std::vector<Stage>& stages, size_t first) {
  size_t second = first + 1;
  while (second < stages.size() && stages[second].loops.empty()) ++second;
  const auto only = [&](size_t stage, Reducer reducer) {
    const std::vector<Statement>& all = stages[stage].statements;
    return all.size() == 1 && all[0].kind == Kind::accumulate && all[0].combine == reducer &&
           all[0].value.dtype() == DType::f32;
  };
  if (second == stages.size() || !only(first, Reducer::max) || !only(second, Reducer::sum) ||
      !same(extents_of(stages[first].loops), extents_of(stages[second].loops))) {
    return std::nullopt;
  }
  const Statement& peak = stages[first].statements[0];
  const Expr term = stages[second].statements[0].value;
  if (term.op() != Op::exp || term.operand(0).op() != Op::sub ||
      !same(term.operand(0).operand(0), peak.value))
    return std::nullopt;
  const Expr shift = term.operand(0).operand(1);
  const Exprs loads = collect(shift, Op::load);
  if (shift.has_axis() || loads.size() != 1 || loads[0].source() != peak.buffer) return std::nullopt;
  return RunningSum{second, peak.value, shift};
}

// A bound on a loop's extent that the host can compute.
Expr bound_of(Expr extent) {
  if (!extent.has_axis() && !extent.has_load()) return extent;
  Expr bound = extent.range().high;
  if (extent.op() != Op::min) return bound;
  for (const Expr operand : extent.operands()) bound = min(bound, bound_of(operand));
  return bound;
}

// Whether each of many rows is a short run whose length differs from row to row, as in resizing. Neighbouring
// rows then tend to overlap, and a thread for each beats a team, most of which would idle.
Expr has_short_runs(const Kernel& kernel) {
  constexpr int64_t longest = 64;
  if (kernel.form != Kernel::Form::along_rows) return boolean(false);
  Expr are_short = kernel.row.extent >= threads_of_a_gpu / 4;
  for (const Stage& stage : kernel.stages) {
    if (stage.loops.empty()) continue;
    const Expr extent = stage.loops[0].extent;
    if (stage.loops.size() > 1 || (!extent.has_axis() && !extent.has_load())) return boolean(false);
    are_short = are_short && bound_of(extent) <= longest;
  }
  return are_short;
}

// What does not depend on the layout.
class Plan {
 public:
  Plan(const KernelJob& job, bool takes_vectors)
      : kernel_(job.kernel),
        sizes_(job.source.routine()),
        is_across_(kernel_.form == Kernel::Form::across),
        lanes_(is_across_ ? lanes_across() : 1),
        items_(sizes_, {kernel_.row, kernel_.column}, lanes_, {}, Ends::as_they_lie) {
    for (const Stage& stage : kernel_.stages) {
      const std::vector<Statement> alike = statements_like(&stage);
      const int lanes =
          is_across_ || !takes_vectors ? 1 : lanes_for(sizes_, alike, innermost_of(stage.loops));
      steps_.emplace_back(sizes_, stage.loops, lanes, alike, Ends::apart);
      if (!stage.loops.empty()) longest_ = max(longest_, steps_.back().count());
    }
  }

  bool is_across() const { return is_across_; }
  const VectorLoops& items() const { return items_; }
  const VectorLoops& steps(size_t stage) const { return steps_[stage]; }

  // A cuda::Reading.
  std::string_view reading() const {
    if (is_across_) return "across";
    int passes = 0;
    for (size_t stage = 0; stage < kernel_.stages.size(); ++stage) {
      if (!kernel_.stages[stage].loops.empty() && !find_running_sum(kernel_.stages, stage)) ++passes;
    }
    return passes > 1 ? "rows_repeatedly" : "rows_once";
  }

  // The most steps of any stage, as far as the host can tell.
  Expr typical_length() const {
    constexpr int64_t guess = 32;
    if (longest_.has_load()) return std::min(longest_.range().high, guess);
    const Exprs axes = collect(longest_, Op::axis);
    return substitute(longest_, axes, Exprs(axes.size(), 0));
  }

  // The layout for all sizes, where the loops are short enough for one to do.
  std::optional<Layout> fixed_layout() const {
    const int64_t most = longest_.range().high;
    if (is_across_) {
      constexpr int64_t longest_for_one = 27;
      if (most <= longest_for_one) return Layout{1, false};
      return most <= longest_for_eight ? std::optional(Layout{8, true}) : std::nullopt;
    }
    if (most > int64_t{widest_team} * usual_iterations || (!longest_.is_constant() && most > 32))
      return std::nullopt;
    const bool is_small = items_.count().range().high <= threads_of_a_gpu / most;
    if (!is_small && has_short_rows()) return Layout{1, true};
    const int64_t wanted =
        std::max(is_small ? most : divide_up(most, usual_iterations), std::min<int64_t>(most, 16));
    return Layout{std::min(static_cast<int>(std::bit_ceil(static_cast<uint64_t>(wanted))), widest_team),
                  true};
  }

  // Whether rows that turn out to be short deserve a kernel that keeps them in registers.
  bool gains_from_residence() const {
    if (is_across_ || longest_.has_axis() || longest_.has_load() ||
        longest_.range().low > int64_t{widest_team} * usual_iterations)
      return false;
    std::set<Expr, ExprOrder> seen;
    return std::ranges::any_of(kernel_.stages, [&](const Stage& stage) {
      return !stage.loops.empty() && std::ranges::count_if(loads_of(stage.statements), [&](Expr read) {
                                       return !seen.insert(read).second;
                                     }) > 0;
    });
  }

  int iterations(size_t stage, const Layout& layout) const {
    if (layout.width == 0) return usual_iterations;
    const int64_t needed = std::max<int64_t>(divide_up(steps_[stage].count().range().high, layout.width), 1);
    constexpr int64_t most_streamed = 9;
    if (layout.is_resident || needed <= most_streamed) return static_cast<int>(needed);
    // With a window's row in each round, the places within the row are constants.
    const auto inner = innermost_of(kernel_.stages[stage].loops).extent.as_int();
    return static_cast<int>(inner && *inner > 2 && *inner <= most_streamed
                                ? *inner
                                : divide_up(needed, divide_up(needed, most_streamed)));
  }

 private:
  // Such a row takes one thread less time than a team would spend on its exchange.
  bool has_short_rows() const {
    constexpr int64_t most_elements = 12;
    return std::ranges::all_of(kernel_.stages, [](const Stage& stage) {
      return product(extents_of(stage.loops)).range().high <= most_elements;
    });
  }

  // Long loops take no more lanes than their own loads need, which leaves more items to share out.
  int lanes_across() const {
    const Loop inner = innermost_of({kernel_.row, kernel_.column});
    const int most = lanes_for(sizes_, statements_like(nullptr), inner);
    int needed = 0;
    for (const Stage& stage : kernel_.stages) {
      if (product(extents_of(stage.loops)).range().high > longest_for_eight)
        needed = std::max(needed, lanes_for(sizes_, stage.statements, inner));
    }
    return needed == 0 ? most : std::min(most, needed);
  }

  // Stages with equal loops take equal thread tiles. Null stands for all stages.
  std::vector<Statement> statements_like(const Stage* model) const {
    std::vector<Statement> all;
    for (const Stage& stage : kernel_.stages) {
      if (model == nullptr || same(extents_of(stage.loops), extents_of(model->loops))) {
        std::ranges::copy(stage.statements, std::back_inserter(all));
      }
    }
    return all;
  }

  const Kernel& kernel_;
  Sizes sizes_;
  bool is_across_;
  int lanes_;
  VectorLoops items_;
  std::vector<VectorLoops> steps_;
  Expr longest_ = 1;
};

class TeamPrinter {
 public:
  TeamPrinter(const KernelJob& job, const Plan& plan, Layout layout)
      : stages_(job.kernel.stages),
        plan_(plan),
        layout_(layout),
        source_(job.source),
        device_(job.source.device()),
        out_(device_.out()),
        frame_(job, std::to_string(threads()), team_parameters()),
        stage_printer_(frame_.stage_printer()) {}

  void print() {
    plan_on_host();
    join_team();
    if (layout_.is_resident) preload([&](BufferId id) { return frame_.is_weight(id); });
    frame_.await_inputs();
    const std::vector<BufferId> written = written_buffers_of(source_.routine().step);
    if (layout_.is_resident) {
      preload([&](BufferId id) {
        return source_.routine().buffers.contains(id) && std::ranges::count(written, id) == 0;
      });
    }
    for (size_t stage = 0; stage < stages_.size(); ++stage) print_stage(stage);
    if (layout_.width == 0) return frame_.launch("teams.launch");
    const Expr blocks = ceil_div(plan_.items().count(), threads() / layout_.width);
    frame_.launch(format("{{{}, {}, {}}}", frame_.place(), threads(), source_.host().scalar(blocks)));
  }

 private:
  int threads() const {
    if (plan_.is_across()) return layout_.width == 1 ? 128 : across_threads;
    return layout_.width == 0 ? widest_team : std::max(layout_.width, 128);
  }

  std::vector<Parameter> team_parameters() const {
    if (layout_.width != 0) return {};
    if (layout_.is_resident) return {{"int", "width", "teams.width"}};
    return {{"int", "width", "teams.width"},
            {"int", "splits", "teams.splits"},
            {"void*", "partials", "teams.partials"}};
  }

  void plan_on_host() {
    if (layout_.width != 0) return;
    const std::string sizes =
        listed(source_.host().scalars(Exprs{plan_.items().count(), plan_.typical_length()}));
    const std::string_view reading = layout_.is_resident ? "rows_repeatedly" : plan_.reading();
    source_.host().out().line("Teams teams;");
    source_.call(format("plan_teams(call, {}, {}, Reading::{}, teams)", frame_.place(), sizes, reading));
  }

  void join_team() {
    std::string arguments =
        layout_.is_resident ? "width, blockDim.x" : "width, blockDim.x, splits, partials, signals";
    if (layout_.width != 0) arguments = format("{}, {}", layout_.width, threads());
    out_.line("Team<{}> team({});", plan_.is_across(), arguments);
    constexpr int64_t plenty = int64_t{1} << 40;
    item_ = plan_.items().extend({}, frame_.define("item", "pinned(team.item())", plenty));
    member_ = frame_.define("member", layout_.width == 0 ? "pinned(u32(team.member()))" : "team.member()",
                            layout_.width == 0 ? INT32_MAX : layout_.width - 1);
    size_ = layout_.width == 0 ? frame_.define("size", "team.size()", INT32_MAX) : Expr(layout_.width);
  }

  // The stage's steps, whose extents may be loaded only for an item that exists.
  ThreadTile item_thread_tile(size_t stage) {
    ThreadTile thread_tile = item_;
    for (const Loop& loop : stages_[stage].loops) {
      for (const Expr read : collect(loop.extent, Op::load)) {
        const Expr value = mask_loads(item_.placed(read), item_.is_live);
        device_.scalar(value);
        thread_tile.axes.push_back(read);
        thread_tile.positions.push_back(value);
      }
    }
    return thread_tile;
  }

  ThreadTile thread_tile_of(size_t stage, Expr first) {
    ThreadTile thread_tile = item_thread_tile(stage);
    thread_tile.iterations = plan_.iterations(stage, layout_);
    return plan_.steps(stage).extend(thread_tile, first + thread_tile.iteration() * size_);
  }

  // Starts the loads of the first stages at once, as far as registers allow.
  void preload(const std::function<bool(BufferId)>& is_ready) {
    constexpr size_t most_packs = 32;
    std::set<Expr, ExprOrder> loads;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      if (stages_[stage].loops.empty()) continue;
      if (std::ranges::any_of(stages_[stage].loops, [](const Loop& loop) { return loop.extent.has_load(); }))
        return;
      for (const Expr read : loads_of(stages_[stage].statements)) loads.insert(read);
      if (loads.size() * plan_.iterations(stage, layout_) > most_packs) return;
      stage_printer_.preload(stages_[stage].statements, thread_tile_of(stage, member_), is_ready);
    }
  }

  void await_earlier_stores(const Stage& stage) {
    if (std::ranges::any_of(loads_of(stage.statements),
                            [&](Expr read) { return unsynchronised_.contains(read.source()); })) {
      out_.line("team.synchronise();");
      unsynchronised_.clear();
    }
    for (const Statement& statement : stage.statements) {
      if (statement.kind == Kind::store) unsynchronised_.insert(statement.buffer);
    }
  }

  std::vector<std::string> begin_totals(const Stage& stage) {
    return frame_.begin_totals(stage, item_.lanes);
  }

  void print_stage(size_t number) {
    const Stage& stage = stages_[number];
    if (number == absorbed_stage_) return;
    await_earlier_stores(stage);
    if (const auto running =
            layout_.is_resident || plan_.is_across() ? std::nullopt : find_running_sum(stages_, number))
      return print_running_sum(number, *running);
    const std::vector<std::string> endings = begin_totals(stage);
    if (stage.loops.empty()) {
      device_.open("if (team.member() == 0)");
      StagePrinter(stage_printer_)
          .print(stage.statements, item_);  // A copy, since its loads are gone after the block.
      device_.close();
    } else {
      const auto print_stage = [&](const ThreadTile& thread_tile) {
        StagePrinter(stage_printer_).print(stage.statements, thread_tile);
      };
      print_ends(number, print_stage);
      if (layout_.is_resident) {
        stage_printer_.print(stage.statements, thread_tile_of(number, member_), worth_keeping(number));
      } else {
        print_rounds(number, print_stage);
      }
    }
    for (const std::string& ending : endings) out_.add_line(ending);
  }

  // The dearest value that the next stage with these loops computes too. NVRTC does not see that itself.
  Expr worth_keeping(size_t number) const {
    constexpr int most_registers = 32;
    const Stage& stage = stages_[number];
    const auto next = std::find_if(
        stages_.begin() + static_cast<ptrdiff_t>(number) + 1, stages_.end(),
        [&](const Stage& later) { return same(extents_of(later.loops), extents_of(stage.loops)); });
    if (next == stages_.end() || plan_.is_across() ||
        plan_.iterations(number, layout_) * plan_.steps(number).lanes() > most_registers)
      return {};
    std::set<Expr, ExprOrder> needed;
    for (const Statement& statement : next->statements)
      visit(statement.value, [&](Expr part) { needed.insert(part); });
    const std::vector<BufferId> written = written_buffers_of(source_.routine().step);
    const auto may_change = [&](Expr read) { return std::ranges::count(written, read.source()) > 0; };
    Expr dearest;
    int cost = 2;  // Of widening a load.
    for (const Statement& statement : stage.statements) {
      visit(statement.value, [&](Expr part) {
        if (!needed.contains(part) || compute_type(part.dtype()) != DType::f32 || cost_of(part) <= cost ||
            !contains(part, innermost_of(stage.loops).axis) ||
            std::ranges::any_of(collect(part, Op::load), may_change))
          return;
        dearest = part;
        cost = cost_of(part);
      });
    }
    return dearest;
  }

  using Body = std::function<void(const ThreadTile&)>;

  void print_ends(size_t stage, const Body& body) {
    const VectorLoops& steps = plan_.steps(stage);
    if (!steps.has_ends_apart()) return;
    const ThreadTile item = item_thread_tile(stage);
    const std::string count = device_.scalar(steps.end_points(item));
    const std::string first = device_.scalar(member_);
    const std::string stride = device_.scalar(size_);
    out_.line("#pragma unroll 1");
    device_.open(format("for (int next = {}; next < int({}); next += {})", first, count, stride));
    body(steps.extend_to_end_point(item, frame_.define("point", "next", INT32_MAX)));
    device_.close();
  }

  void print_rounds(size_t stage, const Body& body) {
    const Expr stride = size_ * plan_.iterations(stage, layout_);
    const std::string count =
        device_.scalar(select(item_.is_live, item_thread_tile(stage).placed(plan_.steps(stage).count()), 0));
    const std::string header = format("for (i64 done = 0; done * {} + {} < {}; ++done)",
                                      device_.scalar(stride), device_.scalar(member_), count);
    out_.line("#pragma unroll 1");
    device_.open(header);
    body(thread_tile_of(stage, frame_.define("rounds", "done", INT32_MAX) * stride + member_));
    device_.close();
  }

  // Each thread sums against its own largest value so far, and corrects its sum whenever that changes.
  void print_running_sum(size_t number, const RunningSum& running) {
    absorbed_stage_ = running.stage;
    const std::string peak = frame_.next_total(0) + "[0]";
    const std::string sum = frame_.next_total(1) + "[0]";
    const std::string find_peak = begin_totals(stages_[number]).at(0);
    const std::string add_up = begin_totals(stages_[running.stage]).at(0);
    Statement terms = stages_[running.stage].statements[0];
    const Expr reference = symbol("reference", DType::f32);
    terms.value = exp(running.score - reference);

    const auto advance = [&](const ThreadTile& thread_tile) {
      StagePrinter inner = stage_printer_;
      out_.line("const f32 old_peak = {};", peak);
      inner.print(stages_[number].statements, thread_tile);
      out_.line("const f32 reference = finite_or_zero({});", peak);
      out_.line("{} *= exp(old_peak - reference);", sum);
      device_.name(reference, "reference");
      inner.print({terms}, thread_tile);
    };
    print_rounds(number, advance);
    print_ends(number, advance);

    device_.open("");
    out_.line("const f32 own_peak = {};", peak);
    out_.add_line(find_peak);
    for (const Expr local : collect(running.shift, Op::load)) device_.name(local, peak);
    const std::string shift = device_.scalar(running.shift);
    // A row that is empty must sum to zero, whatever its shift.
    const Expr has_terms = item_thread_tile(number).placed(product(extents_of(stages_[number].loops))) > 0;
    out_.line("if ({}) {} *= exp(own_peak - {});", device_.scalar(has_terms), sum, shift);
    device_.close();
    out_.add_line(add_up);
  }

  const std::vector<Stage>& stages_;
  const Plan& plan_;
  Layout layout_;
  RoutineSource& source_;
  Printer& device_;
  SourceText& out_;
  KernelFrame frame_;
  StagePrinter& stage_printer_;
  ThreadTile item_;
  Expr member_, size_;
  std::set<BufferId> unsynchronised_;
  std::optional<size_t> absorbed_stage_;  // Done together with an earlier one.
};

void print_for_any_length(const KernelJob& job) {
  const Plan plan(job, /*takes_vectors=*/true);
  if (const auto layout = plan.fixed_layout()) return TeamPrinter(job, plan, *layout).print();
  if (!plan.gains_from_residence()) return TeamPrinter(job, plan, {}).print();
  Printer& host = job.source.host();
  host.open(format("if ({})", host.scalar(plan.typical_length() <= widest_team * usual_iterations)));
  TeamPrinter(job, plan, {.is_resident = true}).print();
  host.close();
  host.open("else");
  TeamPrinter(job, plan, {}).print();
  host.close();
}

}  // namespace

void print_team_kernel(const KernelJob& job) {
  const Expr are_short = has_short_runs(job.kernel);
  if (are_short.is_false()) return print_for_any_length(job);
  Printer& host = job.source.host();
  host.open(format("if ({})", host.scalar(are_short)));
  TeamPrinter(job, Plan(job, /*takes_vectors=*/false), {.width = 1}).print();
  host.close();
  if (are_short.is_true()) return;
  host.open("else");
  print_for_any_length(job);
  host.close();
}

}  // namespace ingot::codegen::cuda
