// The processors that there is code for. cmake/prebuilt.cmake builds the library's kernels for each tag.
#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/targets/cpu/target.h"

namespace ingot::codegen::cpu {
namespace {

constexpr const char* x86_linux = "x86_64-unknown-linux-gnu";

// A vector on Arm is two registers, which makes its sizes those of AVX2. Skipping zeros takes a load
// for each FMA, and Arm's cores have fewer of those to spare.
constexpr Costs cpu_costs(int64_t sparse_percent) {
  constexpr int64_t float_bytes = 4, narrowest_vector = 8, vector_registers = 16;
  constexpr int64_t smallest_l2_bytes = int64_t{256} << 10;
  Costs costs;
  // A chunk's second pass finds it in L2 beside three more operands, and so do the columns' running sums.
  costs.row_chunk = smallest_l2_bytes / 4 / float_bytes;
  costs.column_chunk_results = costs.row_chunk / 2;
  costs.chain_cache = 2 * smallest_l2_bytes;
  // Less than one pass of the GEMM's register tile, which costs the same however empty it is.
  costs.tiny_gemm = narrowest_vector * vector_registers;
  costs.thin_channels = narrowest_vector / 2;
  costs.thin_filters = narrowest_vector / 2 - 1;
  costs.sparse_percent = sparse_percent;
  return costs;
}

// Best first.
const std::vector<Machine>& all_machines() {
  static const std::vector<Machine> machines{
      {"x86-64-v4", "v4", x86_linux, feature::avx2 | feature::avx512, cpu_costs(60)},
      {"x86-64-v3", "v3", x86_linux, feature::avx2, cpu_costs(60)},
      {"arm64", "neon", "aarch64-unknown-linux-gnu", feature::neon, cpu_costs(35), "generic"}};
  return machines;
}

Features host_features() {
#ifdef __aarch64__
  return feature::neon;
#else
  return (__builtin_cpu_supports("x86-64-v3") ? feature::avx2 : 0) |
         (__builtin_cpu_supports("x86-64-v4") ? feature::avx512 : 0);
#endif
}

}  // namespace

Machines machines_named(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(all_machines(), name, &Machine::name) == 0)
      throw UserError("there is no CPU level '{}'; choose x86-64-v3, x86-64-v4 or arm64", name);
  }
  const bool wants_x86 = std::ranges::count(names, "arm64") != std::ssize(names);
  if (wants_x86 && host_machine().name == "arm64")
    throw UserError("on an Arm machine, ingot compiles only for --cpu arm64");
  Machines chosen{all_machines()};
  std::erase_if(chosen.all, [&](const Machine& each) { return std::ranges::count(names, each.name) == 0; });
  if (!chosen.all.empty() && chosen.all.front().triple != chosen.all.back().triple)
    throw UserError("one library cannot be for both x86-64 and arm64; compile one for each");
  return chosen;
}

Machines best_for_host(const Machines& machines) {
  const auto best = std::ranges::find_if(
      machines.all, [](const Machine& each) { return includes(host_features(), each.features); });
  return best == machines.all.end() ? machines : Machines{{*best}};
}

const Machine& plainest_like(const Machine& machine) {
  return *std::ranges::find(all_machines().rbegin(), all_machines().rend(), machine.triple, &Machine::triple);
}

const Machine& host_machine() {
  return *std::ranges::find(all_machines(), TargetOptions().cpu_levels.front(), &Machine::name);
}

}  // namespace ingot::codegen::cpu
