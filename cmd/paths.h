// Arguments that name files.
#pragma once

#include <string>
#include <vector>

#include "compiler/driver/driver.h"

namespace ingot::cmd {

struct NamedPath {
  std::string name;  // May be empty.
  std::string path;
};

// Splits [NAME=]PATH. The path of a file that exists is never split.
NamedPath split_named_path(const std::string& argument);

std::string stem_of(const std::string& path);
bool has_extension(const std::string& path, const char* extension);  // In any letter case.

// An unnamed archive is "forward" when alone, and else is named after its file.
std::vector<Source> sources_of(const std::vector<std::string>& arguments);

// Whether the arguments name a compiled library, as opposed to archives.
bool is_library(const std::vector<std::string>& arguments);

// Refuses to write a file twice, or over one that an argument in `read` names. Empty paths are passed over.
void check_written_paths(const std::vector<std::string>& written,
                         std::initializer_list<std::vector<std::string>> read);

}  // namespace ingot::cmd
