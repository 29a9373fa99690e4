#include "cmd/paths.h"

#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "compiler/toolchain/elf.h"

namespace ingot::cmd {
namespace {

std::string stem_of(const std::string& path) {
  const std::string file = path.substr(path.rfind('/') + 1);
  return file.substr(0, file.rfind('.'));
}

}  // namespace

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

void check_is_not_read(const std::string& written_path, const std::vector<std::string>& read_arguments) {
  struct stat written{};
  if (stat(written_path.c_str(), &written) != 0) return;
  for (const std::string& argument : read_arguments) {
    struct stat read{};
    if (stat(split_named_path(argument).path.c_str(), &read) == 0 && read.st_dev == written.st_dev &&
        read.st_ino == written.st_ino) {
      throw UserError("{} is also read by this command: choose another file to write", written_path);
    }
  }
}

}  // namespace ingot::cmd
