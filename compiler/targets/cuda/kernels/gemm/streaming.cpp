// Prints the kernel of kernels/cuda/gemm/streaming.h, with its prologue and epilogue.
#include "compiler/targets/cuda/kernels/gemm/problem.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

std::string text_of(const StreamTiling& tiling) {
  return "StreamTiling" + designated({{"rows", std::to_string(tiling.rows)},
                                      {"columns", std::to_string(tiling.columns)},
                                      {"depth", std::to_string(tiling.depth)},
                                      {"stages", std::to_string(tiling.stages)},
                                      {"slices", std::to_string(tiling.slices)},
                                      {"has_ring", format("{}", tiling.has_ring)},
                                      {"coded_bytes", std::to_string(tiling.coded_bytes)}});
}

// The whole block is one team, which keeps the row in registers from stage to stage.
void print_prologue(const GemmProblem& problem, const Kernel& prologue, KernelFrame& frame) {
  constexpr int threads = StreamTiling::threads, lanes = 8;
  SourceText& out = problem.source.device().out();
  StagePrinter& stage_printer = frame.stage_printer();
  out.line("Team<false> team({0}, {0});", threads);
  problem.source.device().name_buffer(problem.left.buffer, "gemm.left_row()");
  stage_printer.share(problem.left.buffer);

  ThreadTile thread_tile{
      .lanes = lanes, .iterations = static_cast<int>(ceil_div(problem.depth, threads * lanes).range().high)};
  const Expr start =
      (frame.define("thread", "threadIdx.x", threads - 1) + thread_tile.iteration() * threads) * lanes;
  thread_tile.axes = {prologue.stages[0].loops[0].axis};
  thread_tile.positions = {start + thread_tile.lane()};
  thread_tile.is_live = start < problem.depth;
  const std::vector<Statement> all = all_statements(prologue);
  stage_printer.preload(all, thread_tile, [&](BufferId id) { return frame.is_weight(id); });
  frame.await_inputs();
  stage_printer.preload(all, thread_tile,
                        [&](BufferId id) { return problem.source.routine().buffers.contains(id); });
  for (const Stage& stage : prologue.stages) {
    const std::vector<std::string> endings = frame.begin_totals(stage, 1);
    stage_printer.print(stage.statements, thread_tile);
    for (const std::string& ending : endings) out.add_line(ending);
  }
}

}  // namespace

void print_streaming(const GemmProblem& problem, StreamTiling tiling,
                     const std::optional<NarrowText>& narrow) {
  RoutineSource& source = problem.source;
  const std::optional<Kernel>& prologue = source.library_call().prologue;
  const int depth = static_cast<int>(problem.depth.range().high);
  // A prologue's row takes a stage's room, so that a block fits the GPUs with the least shared memory.
  tiling.stages = std::min(tiling.stages - (prologue && tiling.has_ring ? 1 : 0),
                           (depth + tiling.depth - 1) / tiling.depth);
  const int parts = problem.epilogue.parts();

  const KernelJob job{source, problem.epilogue.with_parts_apart(problem.epilogue.of_sums()), {}};
  const bool is_batch = tiling.has_warp_groups();
  source.include(
      format("kernels/cuda/gemm/{}.h", is_batch ? "narrow_batch" : (narrow ? "narrow" : "streaming")));
  if (is_batch) source.use(feature::warp_group_mma);
  source.include_on_host("runtime/cuda/launchers/gemm.h");
  const int resident_blocks =
      narrow ? (tiling.rows <= (is_batch ? 64 : 16) ? 2 : 1) : (tiling.rows <= 8 ? 3 : 2);
  KernelFrame frame(job, format("{}, {}", StreamTiling::threads, resident_blocks),
                    {{is_batch ? "const __grid_constant__ MappedSplit" : "const DepthSplit", "split", ""}});
  if (problem.ends || !frame.is_weight(problem.weights.buffer)) frame.await_inputs();
  SourceText& out = source.device().out();
  if (is_batch) out.line("#ifdef __CUDA_ARCH_FEAT_SM90_ALL");
  const std::string operands = problem.operands_text(/*adds_bias=*/false);
  const std::string form =
      format("{}, {}, {}", problem.element_text(), text_of(tiling), problem.form_text(/*adds_bias=*/false));
  if (narrow) {
    out.line("{}<{}, {}> gemm({}, {}, split);", is_batch ? "NarrowBatchGemm" : "NarrowGemm", form,
             narrow->format, operands, narrow->weights());
  } else {
    out.line("StreamingGemm<{}> gemm({}, split);", form, operands);
  }
  out.line("const u32 row = gemm.row(), end_row = gemm.end_row(), column = gemm.column();");
  if (prologue) print_prologue(problem, *prologue, frame);

  ThreadTile thread_tile = problem.thread_tile(frame, job.kernel, tiling.lanes(parts),
                                               tiling.iterations(parts), tiling.rows_at_once(parts));
  thread_tile.gathers_first = thread_tile.lanes == 1;
  const std::vector<Statement> all = all_statements(job.kernel);
  StagePrinter& stage_printer = frame.stage_printer();
  problem.epilogue.provide_sums(stage_printer, "sums[0][iteration][lane]", "sums[1][iteration][lane]");
  frame.await_inputs();
  // Where registers allow, the epilogue's loads are in flight during the product.
  if (thread_tile.iterations == 1)
    stage_printer.preload(all, thread_tile, [&](BufferId id) { return !problem.epilogue.is_block(id); });
  out.line("decltype(gemm)::Sums sums;\nif (!gemm.multiply(sums)) return;");
  stage_printer.print(all, thread_tile);
  if (is_batch) out.line("#endif");
  const int shared_bytes = tiling.shared_bytes() + (prologue ? tiling.row_bytes(depth) : 0);
  frame.launch("StreamingLaunch" + designated({{"kernel", frame.place()},
                                               {"tiling", text_of(tiling)},
                                               {"sizes", problem.sizes_text()},
                                               {"shared_bytes", std::to_string(shared_bytes)},
                                               {"left", is_batch ? source.address(problem.left) : "nullptr"},
                                               {"left_stride", source.host().scalar(problem.left_stride)}}),
               "launch_gemm");
}

}  // namespace ingot::codegen::cuda
