// Prints the kernel of kernels/cuda/gemm/persistent.h, with its epilogue.
#include "compiler/targets/cuda/kernels/gemm/problem.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

// Loads want many in flight, but much unrolled arithmetic outgrows the instruction cache.
int iterations_for(const Epilogue& epilogue, const PersistentTiling& tiling) {
  constexpr int cheap = 12;
  return (epilogue.cost() <= cheap && tiling.own_slabs == 0 ? 8 : 4) / epilogue.parts();
}

}  // namespace

bool suits_persistent(const GemmProblem& problem) {
  const RoutineSource& source = problem.source;
  return source.type_of(source.library_call().result()) == source.type_of(problem.left) &&
         problem.columns.is_constant() && !problem.columns.is(0) &&
         (problem.columns / problem.epilogue.parts() % 8).is(0);
}

void print_persistent(const GemmProblem& problem, const PersistentTiling& chosen) {
  RoutineSource& source = problem.source;
  const Epilogue& epilogue = problem.epilogue;
  const int iterations = iterations_for(epilogue, chosen);
  const std::string tiling = format("PersistentTiling{{.columns = {}, .iterations = {}, .own_slabs = {}}}",
                                    chosen.columns, iterations, chosen.own_slabs);
  const KernelJob job{source, epilogue.with_parts_apart(epilogue.as_scheduled()), {}};
  source.include("kernels/cuda/gemm/persistent.h");
  source.include_on_host("runtime/cuda/launchers/gemm.h");
  source.use(feature::warp_group_mma);
  KernelFrame frame(job, format("{}, 1", PersistentTiling::threads),
                    {{"const __grid_constant__ GemmMaps", "maps", ""}});

  Printer& device = source.device();
  const bool adds_bias = epilogue.bias().has_value();
  const std::string operands = problem.operands_text(adds_bias);
  device.out().line("#ifdef __CUDA_ARCH_FEAT_SM90_ALL");
  device.out().line("const PersistentGemm<{}, {}, {}> gemm({}, maps);",
                    source_name_of(source.type_of(problem.left)), tiling, problem.form_text(adds_bias),
                    operands);
  frame.await_inputs();
  device.open("gemm.run([&](u32 row, u32 end_row, u32 column, const auto& sums)");
  frame.stage_printer().provide(epilogue.block(), "sums[0][iteration][lane]", true);
  frame.stage_printer().provide(Epilogue::partner_block, "sums[1][iteration][lane]", true);
  frame.stage_printer().print(
      all_statements(job.kernel),
      problem.thread_tile(frame, job.kernel, 8, iterations, PersistentTiling::rows_at_once));
  device.close("});");
  device.out().line("#endif");
  frame.launch(
      "PersistentLaunch" + designated({{"kernel", frame.place()},
                                       {"tiling", tiling},
                                       {"sizes", problem.sizes_text()},
                                       {"left", problem.sources ? "nullptr" : source.address(problem.left)},
                                       {"left_stride", source.host().scalar(problem.left_stride)},
                                       {"weights", source.address(problem.weights)}}),
      "launch_gemm");
}

}  // namespace ingot::codegen::cuda
