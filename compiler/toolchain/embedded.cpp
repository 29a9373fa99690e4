#include "compiler/toolchain/embedded.h"

#include <set>

#include "compiler/support/error.h"

namespace ingot::toolchain {

// cmake/prebuilt.cmake writes the table, and ends it with a null name.
struct EmbeddedRow {
  const char* name;
  const char* begin;
  const char* end;
};
extern "C" const EmbeddedRow ingot_embedded_rows[];

namespace {

constexpr std::string_view cuda_runtime = "libingot_runtime_cuda.a";

template <class Predicate>
std::vector<EmbeddedFile> files_named(Predicate matches) {
  std::vector<EmbeddedFile> files;
  for (const EmbeddedRow* row = ingot_embedded_rows; row->name != nullptr; ++row) {
    if (matches(std::string_view(row->name))) files.push_back({row->name, {row->begin, row->end}});
  }
  return files;
}

}  // namespace

EmbeddedFile embedded_file(std::string_view name) {
  const auto files = files_named([&](std::string_view other) { return other == name; });
  INGOT_ASSERT(files.size() == 1);
  return files.front();
}

std::vector<EmbeddedFile> embedded_headers() {
  return files_named([](std::string_view name) { return name.ends_with(".h") || name.ends_with(".cuh"); });
}

std::vector<EmbeddedFile> glibc_stubs(const Code& code) {
  return files_named([&](std::string_view name) { return name.starts_with(code.architecture() + "_lib"); });
}

bool has_cuda_runtime() {
  return !files_named([](std::string_view name) { return name == cuda_runtime; }).empty();
}

Archives archives_for(const Code& code) {
  const auto own = [&](std::string_view part) {
    return embedded_file(fmt::format("libingot_{}_{}.a", part, code.architecture()));
  };
  Archives archives{.whole = {own("startup")}, .on_demand = {own("runtime")}};
  if (code.uses_cuda) archives.on_demand.push_back(embedded_file(cuda_runtime));
  std::set<std::string> tags;
  for (const Object& object : code.objects) tags.insert(object.tag);
  for (const std::string& tag : tags)
    archives.on_demand.push_back(embedded_file(fmt::format("libingot_kernels_{}.a", tag)));
  // Arm has instructions for all that x86 calls these for.
  for (const EmbeddedFile& builtins :
       files_named([&](std::string_view name) { return name == "builtins_" + code.architecture() + ".a"; }))
    archives.on_demand.push_back(builtins);
  return archives;
}

}  // namespace ingot::toolchain
