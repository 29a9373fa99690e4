// The conditions under which the program was traced. They are the only record of a branch on a size, and
// nothing tells one of those from a test that PyTorch made for itself, so every one is enforced.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <span>

#include "compiler/frontends/aten/assertions.h"
#include "compiler/frontends/pt2/inputs.h"
#include "compiler/frontends/pt2/sizes/formula.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

using Steps = std::span<const std::string>;

std::optional<size_t> position_in(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
}

std::optional<size_t> position_below(size_t count, const std::string& digits) {
  size_t position = 0;
  const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), position);
  return read.ec == std::errc() && position < count ? std::optional(position) : std::nullopt;
}

// Finds what a guard's `L[...]` stands for. Null is "nothing that the program takes".
class Sources {
 public:
  Sources(const ExportedProgram& program, const Slots& inputs) : inputs_(inputs) {
    arguments_.kind = Tree::Kind::dict;
    arguments_.labels = program.argument_names;
    arguments_.children = program.positional.children;
    for (const TreeSpec& keyword : program.keywords.children) arguments_.children.push_back(keyword);
    for (const Argument* input : program.user_inputs()) {
      names_.push_back(input->as<Reference>() == nullptr ? "" : input->as<Reference>()->name);
    }
  }

  Expr find(Steps steps) const {
    const Expr found = by_structure(steps);
    return found.is_null() ? by_name(steps) : found;
  }

 private:
  // A class may flatten itself without recording its keys. Export still names each input after its path.
  Expr by_name(Steps steps) const {
    const auto size = std::ranges::find(steps, "size()");
    std::string name = fmt::format("{}", fmt::join(steps.begin(), size, "_"));
    for (char& c : name)
      c = std::isalnum(static_cast<uint8_t>(c)) != 0 ? static_cast<char>(std::tolower(c)) : '_';
    const auto leaf = position_in(names_, name);
    return leaf ? in_leaf(*leaf, {size, steps.end()}) : Expr();
  }

  Expr by_structure(Steps steps) const {
    if (steps.empty()) return {};
    if (const auto named = position_in(arguments_.labels, steps[0]))
      return in_child(arguments_, 0, *named, steps.subspan(1));
    if (steps.size() < 2) return {};
    if (steps[0] == "flat_args") {  // Strict export.
      const auto leaf = position_below(inputs_.size(), steps[1]);
      return leaf ? in_leaf(*leaf, steps.subspan(2)) : Expr();
    }
    // The items of *args are named args_0, args_1...; those of **kwargs have their own names.
    auto packed = position_in(arguments_.labels, steps[0] + "_" + steps[1]);
    if (!packed) packed = position_in(arguments_.labels, steps[1]);
    return packed ? in_child(arguments_, 0, *packed, steps.subspan(2)) : Expr();
  }

  Expr in_child(const TreeSpec& parent, size_t first_leaf, size_t position, Steps steps) const {
    if (position >= parent.children.size()) return {};
    for (size_t i = 0; i < position; ++i) first_leaf += parent.children[i].leaf_count();
    const TreeSpec& spec = parent.children[position];
    if (spec.kind == Tree::Kind::leaf) return in_leaf(first_leaf, steps);
    if (steps.empty()) return {};
    auto next = position_in(spec.labels, steps[0]);
    if (!next && spec.kind != Tree::Kind::dict) next = position_below(spec.children.size(), steps[0]);
    return next ? in_child(spec, first_leaf, *next, steps.subspan(1)) : Expr();
  }

  Expr in_leaf(size_t leaf, Steps steps) const {
    if (const Expr* number = std::get_if<Expr>(&inputs_[leaf])) return steps.empty() ? *number : Expr();
    const Alias* tensor = std::get_if<Alias>(&inputs_[leaf]);
    if (tensor == nullptr || steps.size() != 2 || (steps[0] != "size()" && steps[0] != "shape")) return {};
    const Shape& shape = tensor->read().shape();
    const auto axis = position_below(shape.size(), steps[1]);
    return axis ? shape[*axis] : Expr();
  }

  const Slots& inputs_;
  TreeSpec arguments_;
  std::vector<std::string> names_;
};

// Inputs behave as if copied to the example's layout, so these always hold.
bool is_about_layout(const std::string& guard) {
  return std::ranges::any_of(std::array{".stride()", ".storage_offset()", "._base."},
                             [&](const char* word) { return guard.find(word) != std::string::npos; });
}

// PyTorch's test that a sum of sizes fits in int64, which holds for anything that fits in memory.
bool is_about_overflow(const std::string& guard) {
  const auto has = [&](const char* text) { return guard.find(text) != std::string::npos; };
  return has(" <= 9223372036854775807 + (-1)*") && !has(" and ") && !has("not ") && !has("not(");
}

}  // namespace

void add_guards(const ExportedProgram& program, const Slots& inputs, Builder& builder) {
  if (!program.guards) return;
  const Sources sources(program, inputs);
  const auto find_source = [&](const SourcePath& path) {
    const Expr value = sources.find(path);
    if (value.is_null()) throw UserError("'{}' is not an input's size", fmt::join(path, "."));
    return value;
  };
  for (const std::string& guard : *program.guards) {
    if (is_about_layout(guard) || is_about_overflow(guard)) continue;
    try {
      const Expr holds = evaluate_formula(guard, {.source = find_source, .require = guards_in(builder)});
      aten::require_stated(builder, cast(holds, DType::boolean), "the program was exported for");
    } catch (const UserError& error) {
      throw UserError("cannot enforce the guard `{}`: {}", std::string_view(guard).substr(0, 200),
                      error.what());
    }
  }
}

}  // namespace ingot::pt2
