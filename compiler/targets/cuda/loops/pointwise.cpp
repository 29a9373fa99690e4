// Kernels without reductions: plain ones, and those that turn tiles through shared memory.
#include <algorithm>

#include "compiler/schedule/estimate.h"
#include "compiler/targets/cuda/loops/kernel_frame.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

class Transposer {
 public:
  explicit Transposer(const KernelJob& job)
      : kernel_(job.kernel),
        host_(job.source.host()),
        device_(job.source.device()),
        sizes_(job.source.routine()),
        frame_(job, std::to_string(threads)),
        result_(kernel_.stages.at(0).statements.at(0)),
        lanes_(lanes_for(sizes_, {result_}, kernel_.column)) {
    if (sizes_.is_multiple(row_start(), lanes_)) return;
    constexpr int64_t shortest_skewed = 256;
    if (kernel_.column.extent.range().high < shortest_skewed || row_start().has_load()) {
      lanes_ = 1;  // Single elements from neighbouring threads make the fewest transactions.
      return;
    }
    columns_ = std::max(side, 16 * lanes_);
    skew_ = 2 * lanes_;
  }

  void print() {
    locate_tile();
    stage_transposed_parts();
    frame_.await_inputs();
    frame_.stage_printer().print(staged_, staging_thread_tile());
    device_.out().line("__syncthreads();");
    frame_.stage_printer().print({result_}, storing_thread_tile());
    const Expr blocks = kernel_.row.extent * blocks_along(kernel_.tile) * blocks_along(kernel_.column);
    frame_.launch(format("{{{}, {}, {}}}", frame_.place(), threads, host_.scalar(blocks)));
  }

 private:
  static constexpr int threads = 256;
  static constexpr int side = 64;

  Expr row_start() const { return result_.offset - kernel_.column.axis; }
  int step_along(const Loop& loop) const { return &loop == &kernel_.tile ? side : columns_ - skew_; }
  Expr blocks_along(const Loop& loop) const {
    return ceil_div(loop.extent + (&loop == &kernel_.tile ? 0 : std::max(skew_ - 1, 0)), step_along(loop));
  }
  Expr first_staged_column() const { return corners_.at(&kernel_.column) - skew_; }

  // Neighbouring blocks go along the shorter side, so that the tiles around each are touched soon after it.
  void locate_tile() {
    thread_ = frame_.define("thread", "threadIdx.x", threads - 1);
    const bool is_wide = estimate(kernel_.tile.extent) < estimate(kernel_.column.extent);
    device_.out().line("u32 rest = blockIdx.x;");
    for (const Loop* loop :
         {is_wide ? &kernel_.tile : &kernel_.column, is_wide ? &kernel_.column : &kernel_.tile}) {
      const std::string count = device_.scalar(blocks_along(*loop));
      corners_[loop] = step_along(*loop) * frame_.define(loop == &kernel_.tile ? "tile" : "column",
                                                         format("rest % u32({})", count), INT32_MAX);
      device_.out().line("rest /= u32({});", count);
    }
    row_ = frame_.define("row", "rest", INT32_MAX);
  }

  bool follows_columns(Expr read) const {
    return is_contiguous(read.subscripts()[0], kernel_.column.axis) && contains(read, kernel_.tile.axis);
  }

  // The whole value is computed along the tile if it can be, and else each transposed load goes by itself.
  void stage_transposed_parts() {
    const Exprs loads = collect(result_.value, Op::load);
    const bool goes_whole = std::ranges::none_of(loads, [&](Expr read) { return follows_columns(read); });
    int room = 48 << 10;
    result_.value = rewrite(result_.value, [&](Expr part) {
      const bool is_staged = part.op() == Op::load && is_transposed(part, kernel_.tile, kernel_.column) &&
                             !part.subscripts()[0].has_load();
      if (!goes_whole && !is_staged) return Expr();
      const int bytes = byte_size(part.dtype());
      // An odd number of words spreads columns over the banks, and one more parts those that are 32 apart.
      const int word = std::max(4 / bytes, 1);
      const auto start_of = [&](auto column) { return column * (side + word) + column / 32 * word; };
      if (start_of(columns_) * bytes > room) return part;
      room -= start_of(columns_) * bytes;
      const BufferId tile = local_buffer(static_cast<int>(staged_.size()));
      device_.name_buffer(tile, format("tile{}", staged_.size()));
      device_.out().line("__shared__ {} {}[{}];", source_name_of(part.dtype()), device_.pointer(tile),
                         start_of(columns_));
      frame_.stage_printer().share(tile);
      const Expr offset = start_of(kernel_.column.axis - first_staged_column()) + kernel_.tile.axis -
                          corners_.at(&kernel_.tile);
      staged_.push_back({.buffer = tile, .offset = offset, .value = part});
      return load(tile, part.dtype(), {&offset, 1});
    });
  }

  int lanes_for_staging() const {
    std::vector<Statement> reads = staged_;
    for (Statement& each : reads) each.kind = Statement::Kind::accumulate;
    const int lanes = lanes_for(sizes_, reads, kernel_.tile);
    const bool is_aligned = std::ranges::all_of(loads_of(reads), [&](Expr read) {
      const Expr offset = read.subscripts()[0];
      return !is_contiguous(offset, kernel_.tile.axis) ||
             sizes_.is_multiple(offset - kernel_.tile.axis, lanes);
    });
    return is_aligned ? lanes : 1;
  }

  // A thread tile over `lines` of `length` points, as far as `outer`. Also gives where in its line a thread
  // starts.
  std::pair<ThreadTile, Expr> thread_tile_over_lines(const Loop& outer, Expr first, int lines, int length,
                                                     int lanes) const {
    const int per_line = length / lanes;
    ThreadTile thread_tile{.lanes = lanes, .iterations = lines * per_line / threads};
    const Expr line = first + thread_ / per_line + thread_tile.iteration() * (threads / per_line);
    thread_tile.axes = {kernel_.row.axis, outer.axis};
    thread_tile.positions = {row_, line};
    thread_tile.is_live = line >= 0 && line < outer.extent;
    return {thread_tile, thread_ % per_line * lanes};
  }

  ThreadTile continued(ThreadTile thread_tile, const Loop& inner, Expr start) const {
    thread_tile.axes.push_back(inner.axis);
    thread_tile.positions.push_back(start + thread_tile.lane());
    thread_tile.is_live = thread_tile.is_live && start > -thread_tile.lanes && start < inner.extent;
    if (!sizes_.is_multiple(inner.extent, thread_tile.lanes) || !sizes_.is_multiple(start, thread_tile.lanes))
      std::tie(thread_tile.start, thread_tile.extent) = std::pair(start, inner.extent);
    return thread_tile;
  }

  ThreadTile staging_thread_tile() const {
    const auto [thread_tile, within] =
        thread_tile_over_lines(kernel_.column, first_staged_column(), columns_, side, lanes_for_staging());
    return continued(thread_tile, kernel_.tile, corners_.at(&kernel_.tile) + within);
  }

  ThreadTile storing_thread_tile() const {
    auto [thread_tile, within] =
        thread_tile_over_lines(kernel_.tile, corners_.at(&kernel_.tile), side, columns_, lanes_);
    Expr start = corners_.at(&kernel_.column) + within;
    if (skew_ > 0) {
      const Expr offset = thread_tile.placed(row_start());
      start = start - offset % skew_;
      thread_tile.aligned_offset = offset + start;
      thread_tile.is_live = thread_tile.is_live && within < step_along(kernel_.column);
    }
    return continued(thread_tile, kernel_.column, start);
  }

  const Kernel& kernel_;
  Printer& host_;
  Printer& device_;
  Sizes sizes_;
  KernelFrame frame_;
  Statement result_;
  int lanes_;           // Of a store.
  int columns_ = side;  // That a block stages.
  // Where the result's rows are not aligned, a block's part of each starts up to this much early, at a whole
  // sector of memory. Neighbouring blocks both stage those columns.
  int skew_ = 0;
  std::vector<Statement> staged_;
  std::map<const Loop*, Expr> corners_;
  Expr thread_, row_;
};

// Whether doing it several times over would hardly slow a small call.
bool is_light(const std::vector<Statement>& statements) {
  constexpr int highest_cost = 48;
  int cost = 0;
  for (const Statement& statement : statements) cost += cost_of(statement.value);
  return cost <= highest_cost;
}

}  // namespace

void print_transposing(const KernelJob& job) { Transposer(job).print(); }

void print_pointwise(const KernelJob& job) {
  constexpr int threads = 128, most_threads = 512;
  const std::vector<Statement> statements = all_statements(job.kernel);
  const Sizes sizes(job.source.routine());
  const std::vector<Loop> loops{job.kernel.row, job.kernel.column};
  const int lanes = lanes_for(sizes, statements, innermost_of(loops));
  const VectorLoops steps(sizes, loops, lanes, statements, Ends::masked);
  // More iterations keep more bytes in flight, once there are threads enough to fill the GPU.
  constexpr int64_t many_steps = 1 << 17;
  constexpr size_t few_loads = 4;
  const bool may_be_large = steps.count().range().high >= many_steps;
  const bool repeats =
      may_be_large && loads_of(statements).size() <= few_loads && (lanes > 1 || is_light(statements));
  ThreadTile thread_tile{.iterations = !repeats    ? 1
                                       : lanes > 1 ? 2
                                                   : 4,
                         .gathers_first = repeats && lanes == 1};
  // Small blocks of single elements end faster than the GPU can start them.
  const bool may_widen = may_be_large && lanes * thread_tile.iterations == 1;
  const Expr width =
      may_widen ? select(steps.count() >= 4 * many_steps, most_threads, threads) : Expr(threads);

  KernelFrame frame(job, std::to_string(may_widen ? most_threads : threads));
  const std::string step = may_widen ? "i64(blockDim.x)" : format("{}L", threads * thread_tile.iterations);
  const Expr first = frame.define("first", format("blockIdx.x * {} + threadIdx.x", step), int64_t{1} << 40);
  thread_tile = steps.extend(thread_tile, first + thread_tile.iteration() * threads);
  frame.stage_printer().preload(statements, thread_tile, [&](BufferId id) { return frame.is_weight(id); });
  frame.await_inputs(
      [&] { frame.stage_printer().preload(statements, thread_tile, [](BufferId) { return true; }); });
  frame.stage_printer().print(statements, thread_tile);
  Printer& host = job.source.host();
  frame.launch(format("{{{}, int({}), {}}}", frame.place(), host.scalar(width),
                      host.scalar(ceil_div(steps.count(), width * thread_tile.iterations))));
}

}  // namespace ingot::codegen::cuda
