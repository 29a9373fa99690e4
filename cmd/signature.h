// A library's signature, as the commands use it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/dtype.h"

namespace ingot::cmd {

struct Leaf {
  std::string name;
  std::string kind;  // "tensor", or the type of a Python number.
  DType dtype = DType::f32;
  std::vector<std::string> shape;  // Formulas of the dimensions; "?" depends on data.
  std::vector<int64_t> example_shape;
  bool is_mutated = false;

  bool is_tensor() const { return kind == "tensor"; }
};

struct Dimension {
  std::string name;
  std::optional<int64_t> min, max, example;
};

// A guard's rule, and the line of the model that it comes from.
struct Sourced {
  std::string text;
  std::string source;
};

struct StepInfo {
  std::string name, source, module;
  std::vector<std::pair<std::string, std::string>> operations;  // Each with its module.
  std::vector<int64_t> after;
  std::string takes_bytes, frees_bytes;  // Formulas.
};

// Another program, for sizes that the entry point's own guards refuse.
struct Alternative {
  std::vector<Leaf> outputs;
  std::vector<Sourced> guards;
};

struct Entry {
  std::string name;
  std::vector<Leaf> inputs, outputs;
  std::vector<Dimension> dimensions;
  std::vector<Sourced> guards;
  std::vector<StepInfo> steps;
  int64_t kernel_count = 0;
  std::string workspace;
  std::optional<std::string> row_dependence;  // Why requests may not be joined.
  std::vector<Alternative> alternatives;
  std::optional<std::string> why_unbatched;  // Why many states take turns.
};

struct Build {
  struct Source {
    std::string entry, sha256;
    std::vector<std::string> data_sha256;
  };
  std::string id, compiler_version, compiler_id;
  std::vector<std::string> options;
  std::vector<Source> sources;
  std::vector<std::pair<std::string, std::string>> metadata;
};

struct Signature {
  std::string device;
  std::vector<std::string> targets;
  int64_t weights_bytes = 0;
  std::vector<Leaf> external_weights;
  std::vector<std::string> custom_operators;
  std::vector<Leaf> state;
  std::vector<Entry> entries;
  std::optional<Build> build;  // The first release recorded none.
};

Signature parse_signature(std::string_view text);

bool is_utf8(const std::string& text);
std::string indent_json(std::string_view text);
std::string json_string(const std::string& text);  // With its quotes.

}  // namespace ingot::cmd
