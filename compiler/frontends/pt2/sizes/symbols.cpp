// Translates the file's formulas.
#include "compiler/frontends/pt2/sizes/symbols.h"

#include <algorithm>

#include "compiler/frontends/pt2/sizes/formula.h"

namespace ingot::pt2 {

std::optional<std::string> Symbols::plain_symbol(const Recorded& recorded) {
  constexpr std::string_view prefix = "Symbol('";
  if (!recorded.formula.starts_with(prefix)) return std::nullopt;
  return recorded.formula.substr(prefix.size(), recorded.formula.find('\'', prefix.size()) - prefix.size());
}

void Symbols::learn(const Recorded& recorded, Expr value) {
  if (const auto name = plain_symbol(recorded)) bind(*name, value);
}

std::vector<std::string> Symbols::unknown_in(std::string_view formula) const {
  std::vector<std::string> unknown;
  const auto look_up = [&](const std::string& name) {
    if (has(name)) return values_.at(name);
    if (std::ranges::find(unknown, name) == unknown.end()) unknown.push_back(name);
    return symbol(name, DType::index);
  };
  evaluate_formula(formula, {.symbol = look_up});
  return unknown;
}

Expr Symbols::evaluate(std::string_view formula) const {
  if (!unknown_in(formula).empty()) return {};
  return evaluate_formula(formula, {.symbol = [&](const std::string& name) { return values_.at(name); }});
}

Expr Symbols::evaluate(const Recorded& recorded) const {
  const Expr value = recorded.formula.empty() ? recorded.example : evaluate(recorded.formula);
  return value.is_null() ? value : cast(value, DType::index);
}

Require guards_in(Builder& builder) {
  return [&builder](Expr condition, Message why) { builder.require(condition, std::move(why)); };
}

}  // namespace ingot::pt2
