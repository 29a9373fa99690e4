// Kernels without reductions: plain ones, and those that turn tiles through shared memory.
#include <algorithm>

#include "compiler/codegen/cuda/kernel_frame.h"
#include "compiler/schedule/estimate.h"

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
        result_(kernel_.stages.at(0).statements.at(0)) {}

  void print() {
    locate_tile();
    stage_transposed_parts();
    frame_.await_inputs();
    frame_.sweeper().sweep(staged_, walk_along(kernel_.tile, kernel_.column, lanes_for_staging()));
    device_.out().line("__syncthreads();");
    // Where rows are not aligned, single elements from neighbouring threads make the fewest transactions.
    const int lanes = lanes_for(sizes_, {result_}, kernel_.column);
    const bool is_aligned = sizes_.is_multiple(result_.offset - kernel_.column.axis, lanes);
    frame_.sweeper().sweep({result_}, walk_along(kernel_.column, kernel_.tile, is_aligned ? lanes : 1));
    const Expr blocks =
        kernel_.row.extent * ceil_div(kernel_.tile.extent, side) * ceil_div(kernel_.column.extent, side);
    frame_.launch(format("{{{}, {}, {}}}", frame_.place(), threads, host_.scalar(blocks)));
  }

 private:
  static constexpr int threads = 256;
  static constexpr int side = 64;

  // Neighbouring blocks go along the shorter side, so that the tiles around each are touched soon after it.
  void locate_tile() {
    thread_ = frame_.define("thread", "threadIdx.x", threads - 1);
    const bool is_wide = estimate(kernel_.tile.extent) < estimate(kernel_.column.extent);
    device_.out().line("u32 rest = blockIdx.x;");
    for (const Loop* loop :
         {is_wide ? &kernel_.tile : &kernel_.column, is_wide ? &kernel_.column : &kernel_.tile}) {
      const std::string count = device_.scalar(ceil_div(loop->extent, side));
      corners_[loop] = side * frame_.define(loop == &kernel_.tile ? "tile" : "column",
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
      if (!goes_whole && (part.op() != Op::load || !is_transposed(part, kernel_.tile, kernel_.column)))
        return Expr();
      const int bytes = byte_size(part.dtype());
      const int pitch =
          side + std::max(4 / bytes, 1);  // An odd number of words spreads columns over the banks.
      if (side * pitch * bytes > room) return part;
      room -= side * pitch * bytes;
      const BufferId tile = -2 - static_cast<BufferId>(staged_.size());
      device_.name_buffer(tile, format("tile{}", staged_.size()));
      device_.out().line("__shared__ {} {}[{}];", source_name_of(part.dtype()), device_.pointer(tile),
                         side * pitch);
      frame_.sweeper().share(tile);
      const Expr offset = (kernel_.column.axis - corners_.at(&kernel_.column)) * pitch + kernel_.tile.axis -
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

  Walk walk_along(const Loop& inner, const Loop& outer, int lanes) const {
    const int per_row = side / lanes;
    Walk walk{.lanes = lanes, .trips = side * per_row / threads};
    const Expr across = corners_.at(&outer) + thread_ / per_row + walk.trip() * (threads / per_row);
    const Expr start = corners_.at(&inner) + thread_ % per_row * lanes;
    walk.axes = {kernel_.row.axis, outer.axis, inner.axis};
    walk.positions = {row_, across, start + walk.lane()};
    walk.is_live = across < outer.extent && start < inner.extent;
    if (!sizes_.is_multiple(inner.extent, lanes))
      std::tie(walk.start, walk.extent) = std::pair(start, inner.extent);
    return walk;
  }

  const Kernel& kernel_;
  Printer& host_;
  Printer& device_;
  Sizes sizes_;
  KernelFrame frame_;
  Statement result_;
  std::vector<Statement> staged_;
  std::map<const Loop*, Expr> corners_;
  Expr thread_, row_;
};

}  // namespace

void print_transposing(const KernelJob& job) { Transposer(job).print(); }

void print_pointwise(const KernelJob& job) {
  constexpr int threads = 128;
  std::vector<Statement> statements;
  for (const Stage& stage : job.kernel.stages)
    std::ranges::copy(stage.statements, std::back_inserter(statements));
  const Sizes sizes(job.source.routine());
  const std::vector<Loop> loops{job.kernel.row, job.kernel.column};
  const int lanes = lanes_for(sizes, statements, innermost_of(loops));
  const Steps steps(sizes, loops, lanes, statements);
  // A second trip keeps more bytes in flight, once there are threads enough to fill the GPU.
  constexpr int64_t many_steps = 1 << 17;
  constexpr size_t few_loads = 4;
  const bool doubles =
      lanes > 1 && steps.count().range().high >= many_steps && loads_of(statements).size() <= few_loads;

  KernelFrame frame(job, std::to_string(threads));
  Walk walk{.trips = doubles ? 2 : 1};
  const Expr first =
      frame.define("first", format("blockIdx.x * {}L + threadIdx.x", threads * walk.trips), int64_t{1} << 40);
  walk = steps.extend(walk, first + walk.trip() * threads);
  frame.sweeper().preload(statements, walk, [&](BufferId id) { return frame.is_weight(id); });
  frame.await_inputs();
  frame.sweeper().sweep(statements, walk);
  frame.launch(format("{{{}, {}, {}}}", frame.place(), threads,
                      job.source.host().scalar(ceil_div(steps.count(), threads * walk.trips))));
}

}  // namespace ingot::codegen::cuda
