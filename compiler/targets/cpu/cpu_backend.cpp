#include "compiler/targets/cpu/cpu_backend.h"

#include "compiler/targets/cpu/routines.h"

namespace ingot::codegen {

int CpuBackend::add(const Routine& routine) {
  SourceText out;
  std::string header;
  if (routine.step.as<step::Launch>() != nullptr) {
    print_launch(routine, out);
  } else {
    header = print_library_call(routine, out);
  }
  const auto [known, is_new] = places_.try_emplace(out.text(), static_cast<int>(routines_.size()));
  if (!is_new) return known->second;

  const Numbers hot = routine.step.as<step::Launch>() != nullptr ? Numbers::large : Numbers::scalars;
  Pattern pattern = pattern_of(out.text(), runs_once_ ? Numbers::all : hot);
  const size_t family = family_places_.try_emplace(pattern.key(), families_.size()).first->second;
  families_.resize(family_places_.size());
  families_[family].push_back(routines_.size());
  routines_.push_back({fmt::format("{}_{}", routine.name, known->second), std::move(pattern),
                       routine.first_text_slot() + routine.texts.size(), header});
  return known->second;
}

std::string CpuBackend::source_of(const std::vector<size_t>& family) const {
  std::vector<const Pattern*> patterns;
  for (const size_t member : family) patterns.push_back(&routines_[member].pattern);
  const Generated& first = routines_[family[0]];
  const Family merged = merge(patterns, first.argument_count);
  SourceText out;
  out.line("namespace {}{} {{\n\n{}\n}}\n", first.name, family.size() > 1 ? "_family" : "", merged.source);
  for (size_t i = 0; i < family.size() && family.size() > 1; ++i) {
    out.line("namespace {} {{", routines_[family[i]].name);
    out.open(routine_header);
    out.line("static constexpr rt::Slot numbers[] = {{{}}};", listed(merged.extra_slots[i]));
    out.line("return run_with<{}>({}_family::run, call, arguments, numbers, step);", first.argument_count,
             first.name);
    out.close("}\n}\n");
  }
  return out.text();
}

std::vector<std::string> CpuBackend::hardware() const {
  std::vector<std::string> names;
  for (const std::string& level : levels_) names.push_back("x86_64_" + level);
  return names;
}

std::string CpuBackend::wrapper_prologue() const {
  return R"(
namespace ingot {
constexpr const rt::Device* program_device = nullptr;
inline bool fetch(rt::Call*, void* to, const void* from, int bytes) { return __builtin_memcpy(to, from, bytes); }
}  // namespace ingot
)";
}

std::vector<std::string> CpuBackend::sources() const {
  // Each file pays for parsing the headers again, so small ones would lose more than they gain.
  constexpr size_t file_bytes = 40000;
  std::vector<std::string> files;
  for (size_t next = 0; next < families_.size() || files.empty();) {
    std::set<std::string> headers{"kernels/cpu/prelude.h"};
    std::string body;
    for (; next < families_.size() && body.size() < file_bytes; ++next) {
      const Generated& routine = routines_[families_[next][0]];
      if (!routine.header.empty()) headers.insert(routine.header);
      body += source_of(families_[next]);
    }
    SourceText out;
    for (const std::string& header : headers) out.line("#include \"{}\"", header);
    out.line("\nnamespace ingot::cpu {{\ninline namespace INGOT_LEVEL {{\n\n{}}}\n}}", body);
    files.push_back(out.text());
  }

  SourceText table;
  table.line("\nnamespace ingot::cpu {{\ninline namespace INGOT_LEVEL {{");
  for (const Generated& routine : routines_)
    table.line("namespace {} {{ {}; }}", routine.name, routine_header);
  table.line("}}\n}}\n");
  table.line("#define INGOT_JOIN(a, b) a##b\n#define INGOT_TABLE(level) INGOT_JOIN(routines_x86_64_, level)");
  table.line("namespace ingot {{");
  table.open("extern const rt::Routine INGOT_TABLE(INGOT_LEVEL)[] =");
  for (const Generated& routine : routines_) table.line("cpu::{}::run,", routine.name);
  table.line("nullptr,");
  table.close("};\n}");
  files.back() += table.text();
  return files;
}

}  // namespace ingot::codegen
