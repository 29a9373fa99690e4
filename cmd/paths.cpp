#include "cmd/paths.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "compiler/toolchain/elf.h"

namespace ingot::cmd {

namespace fs = std::filesystem;

std::string stem_of(const std::string& path) {
  const std::string file = path.substr(path.rfind('/') + 1);
  return file.substr(0, file.rfind('.'));
}

NamedPath split_named_path(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || argument.find('/') < equals || access(argument.c_str(), F_OK) == 0) {
    return {"", argument};
  }
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

bool has_extension(const std::string& path, const char* extension) {
  const size_t dot = path.rfind('.');
  return dot != std::string::npos && strcasecmp(&path[dot], extension) == 0;
}

std::vector<Source> sources_of(const std::vector<std::string>& arguments) {
  std::vector<Source> sources;
  for (const std::string& argument : arguments) {
    auto [name, path] = split_named_path(argument);
    if (name.empty()) name = arguments.size() == 1 ? Source().name : stem_of(path);
    name = without_controls(name);
    if (std::ranges::count(sources, name, &Source::name) != 0) {
      throw UserError("two entry points are called '{}': give each its own name, as in NAME={}", name, path);
    }
    sources.push_back({name, path});
  }
  return sources;
}

bool is_library(const std::vector<std::string>& arguments) {
  if (arguments.size() != 1 || !split_named_path(arguments[0]).name.empty()) return false;
  return toolchain::is_elf(map_file(arguments[0]).view());
}

void check_written_paths(const std::vector<std::string>& written,
                         std::initializer_list<std::vector<std::string>> read) {
  std::error_code ignored;  // Opening the file says more.
  std::set<fs::path> seen;
  for (const std::string& path : written) {
    if (path.empty() || fs::is_other(path, ignored)) continue;  // Nothing is lost by writing to a device.
    const auto is_same_file = [&](const std::string& argument) {
      return fs::equivalent(path, split_named_path(argument).path, ignored);
    };
    if (std::ranges::any_of(read,
                            [&](const auto& list) { return std::ranges::any_of(list, is_same_file); })) {
      throw UserError("{} is also read by this command: choose another file to write", path);
    }
    const fs::path resolved = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
    if (!resolved.empty() && !seen.insert(resolved).second) {
      throw UserError("{} would be written twice: give each output a file of its own", path);
    }
  }
}

}  // namespace ingot::cmd
