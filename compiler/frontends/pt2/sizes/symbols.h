// What the file's symbols (s77, u0) stand for in the graph being built.
#pragma once

#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/frontends/pt2/sizes/python_numbers.h"
#include "compiler/graph/builder.h"

namespace ingot::pt2 {

class Symbols {
 public:
  // The symbol that `recorded` consists of, if it is no more than that.
  static std::optional<std::string> plain_symbol(const Recorded& recorded);

  void bind(const std::string& name, Expr value) { values_.emplace(name, value); }
  bool has(const std::string& name) const { return values_.contains(name); }

  // Notes that `recorded` is `value`, if that binds a new symbol.
  void learn(const Recorded& recorded, Expr value);

  std::vector<std::string> unknown_in(std::string_view formula) const;

  // Null if it has an unknown symbol.
  Expr evaluate(std::string_view formula) const;
  Expr evaluate(const Recorded& recorded) const;

 private:
  std::map<std::string, Expr> values_;
};

// Turns Python's exceptions into guards.
Require guards_in(Builder& builder);

}  // namespace ingot::pt2
