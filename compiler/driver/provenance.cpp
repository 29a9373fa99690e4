#include "compiler/driver/provenance.h"

#include <fmt/format.h>
#include <link.h>

#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "compiler/support/digests.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

// The linker's digest of this program, as `readelf --notes` shows it.
std::string own_build_id() {
  const auto read_notes = [](dl_phdr_info* program, size_t /*size*/, void* id) {
    for (const Elf64_Phdr& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      const auto* at = reinterpret_cast<const uint8_t*>(program->dlpi_addr + segment.p_vaddr);
      for (const uint8_t* end = at + segment.p_memsz; at < end;) {
        const auto* note = reinterpret_cast<const Elf64_Nhdr*>(at);
        const std::span content(at + sizeof *note + (note->n_namesz + 3 & ~3U), note->n_descsz);
        if (note->n_type == NT_GNU_BUILD_ID)
          *static_cast<std::string*>(id) = fmt::format("{:02x}", fmt::join(content, ""));
        at = content.data() + (note->n_descsz + 3 & ~3U);
      }
    }
    return 1;  // The program comes first.
  };
  std::string id;
  dl_iterate_phdr(read_notes, &id);
  return id;
}

// As flags that would make the same library, defaults of the target included.
std::vector<std::string> flags_of(const CompileOptions& options) {
  const TargetOptions& target = options.target;
  const bool is_cpu = target.device == "cpu";
  const std::vector<std::string>& listed = is_cpu ? target.cpu_levels : target.cuda_architectures;
  std::vector<std::string> flags{"--device=" + target.device,
                                 fmt::format("--{}={}", is_cpu ? "cpu" : "cuda-arch",
                                             fmt::join(std::set(listed.begin(), listed.end()), ","))};
  if (target.allows_tf32 && !is_cpu) flags.emplace_back("--tf32");
  if (options.quantised_bits != 0) flags.push_back(fmt::format("--quantise=int{}", options.quantised_bits));
  if (options.has_external_weights) flags.emplace_back("--weights=external");
  for (const std::string& name : options.custom_operators) flags.push_back("--custom-op=" + name);
  for (const std::string& renaming : options.state_renamings) flags.push_back("--rename-state=" + renaming);
  if (options.trusts_unguarded) flags.emplace_back("--trust-unguarded");
  if (!options.fuse) flags.emplace_back("--no-fuse");
  if (!options.reuses_memory) flags.emplace_back("--no-reuse");
  for (const auto& [name, value] : target.costs) flags.push_back(fmt::format("--cost={}={}", name, value));
  return flags;
}

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

std::string build_json(const std::vector<SourceFiles>& sources, const CompileOptions& options) {
  Json digests = Json::array();
  for (const auto& [entry, files] : sources) {
    std::vector<std::string> data;
    for (const Bytes& file : std::span(files).subspan(1)) data.push_back(sha256_of(file.view()));
    digests.push_back({{"entry", entry}, {"sha256", sha256_of(files[0].view())}, {"data_sha256", data}});
  }
  Json build{{"id", ""},
             {"compiler_version", INGOT_VERSION},
             {"compiler_id", own_build_id()},
             {"options", flags_of(options)},
             {"sources", digests},
             {"metadata", options.metadata}};
  build["id"] = sha256_of(text_of(build)).substr(0, 32);
  return text_of(build);
}

}  // namespace ingot
