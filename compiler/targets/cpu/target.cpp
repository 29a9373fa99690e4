#include "compiler/targets/cpu/target.h"

#include <set>

#include "compiler/passes/passes.h"
#include "compiler/targets/cpu/kernels/list.h"
#include "compiler/targets/cpu/shared_bodies.h"
#include "kernels/cpu/agreed_sizes.h"

namespace ingot::codegen::cpu {
namespace {

class CpuTarget final : public Target {
 public:
  CpuTarget(Machines machines, Runs runs)
      : Target(std::move(machines)), runs_(runs), bodies_(runs == Runs::once) {}

  Implementations implementations() const override { return all_implementations(); }
  void before_selection(Graph& graph) const override {
    if (runs_ == Runs::often) skip_padding(graph);
    read_tied_weights_packed(graph);
  }
  ScheduleOptions schedule_options() const override {
    return {.transposes = runs_ == Runs::often,
            .interleaved = ingot::cpu::longest_shuffled_stride,
            .chain_cache = runs_ == Runs::often ? machines().costs().chain_cache : 0};
  }

  int add(const Routine& routine) override { return bodies_.add(routine); }
  size_t routine_count() const override { return bodies_.routine_names().size(); }

  std::vector<Build> builds() const override {
    std::vector<Build> all;
    for (const Machine& machine : machines().all)
      all.push_back({machine.name, machine.tag, machine.features});
    return all;
  }

  std::string wrapper_prologue() const override {
    return R"(#include "kernels/cpu/math.h"
#include "runtime/program.h"

namespace ingot {
using namespace cpu;
constexpr const rt::Device* program_device = nullptr;
inline bool fetch(rt::Call*, void* to, const void* from, int bytes) { return __builtin_memcpy(to, from, bytes); }
inline bool pace_queue(rt::Call*) { return true; }
}  // namespace ingot
)";
  }

  toolchain::Code compile(std::string wrapper, const KeepSource& keep) override {
    std::vector<toolchain::Source> sources;
    int number = 0;
    for (const std::string& text : files()) {
      const std::string name = fmt::format("kernels_{}.cpp", number++);
      keep(name, text);
      for (const Machine& machine : machines().all) sources.push_back({name, text, &machine});
    }
    // One wrapper serves all machines.
    sources.push_back({"wrapper.cpp", std::move(wrapper), &plainest_like(machines().all.front()),
                       toolchain::Optimisation::quick});
    return {toolchain::compile(sources)};
  }

 private:
  // The routines in a few files, so that they compile in parallel.
  std::vector<std::string> files() const {
    // Each file pays for parsing the headers again, so small ones would lose more than they gain.
    constexpr size_t file_bytes = 40000;
    std::vector<std::string> files;
    for (size_t next = 0; next < bodies_.size() || files.empty();) {
      std::set<std::string> headers{"kernels/cpu/prelude.h"};
      std::string body;
      while (next < bodies_.size() && body.size() < file_bytes) body += bodies_.source_of(next++, headers);
      SourceText out;
      for (const std::string& header : headers) out.line("#include \"{}\"", header);
      out.line("\nnamespace ingot::cpu {{\ninline namespace INGOT_LEVEL {{\n\n{}}}\n}}", body);
      files.push_back(out.text());
    }
    files.back() += table_source();
    return files;
  }

  std::string table_source() const {
    SourceText table;
    table.line("\nnamespace ingot::cpu {{\ninline namespace INGOT_LEVEL {{");
    for (const std::string& name : bodies_.routine_names())
      table.line("namespace {} {{ {}; }}", name, routine_header);
    table.line("}}\n}}\n");
    table.line("#define INGOT_JOIN(a, b) a##b\n#define INGOT_TABLE(tag) INGOT_JOIN(routines_, tag)");
    table.line("namespace ingot {{");
    table.open("extern const rt::Routine INGOT_TABLE(INGOT_LEVEL)[] =");
    for (const std::string& name : bodies_.routine_names()) table.line("cpu::{}::run,", name);
    table.line("nullptr,");
    table.close("};\n}");
    return table.text();
  }

  Runs runs_;
  SharedBodies bodies_;
};

}  // namespace

std::unique_ptr<Target> make_target(Machines machines, Runs runs) {
  return std::make_unique<CpuTarget>(std::move(machines), runs);
}

}  // namespace ingot::codegen::cpu
