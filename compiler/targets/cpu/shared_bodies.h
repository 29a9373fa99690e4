// Routines that differ only in some constants, such as a network's layers of different widths, share one
// body, which compiles once. The constants that differ become further arguments.
//
// Each routine is printed with a blank for every constant that could be an argument. Equal texts are one
// body, whose first member is printed once more with the blanks filled.
#pragma once

#include <set>

#include "compiler/codegen/routine.h"

namespace ingot::codegen::cpu {

class SharedBodies {
 public:
  // Otherwise constants stay where they let a short loop unroll, or are part of a vector.
  explicit SharedBodies(bool lifts_every_constant) : lifts_every_constant_(lifts_every_constant) {}

  int add(const Routine& routine);  // Its place among the distinct routines.
  const std::vector<std::string>& routine_names() const { return names_; }

  size_t size() const { return bodies_.size(); }
  // Defines each member's function `run`. Adds what it must include to `headers`.
  std::string source_of(size_t body, std::set<std::string>& headers) const;

 private:
  struct Member {
    int place;
    Exprs constants;  // One for each blank.
  };
  struct Body {
    Routine first;
    std::vector<Member> members;
  };
  using Fill = std::function<std::string(Expr constant)>;

  std::string print(Routine routine, const Fill& fill, std::set<std::string>& headers) const;

  bool lifts_every_constant_;
  std::vector<std::string> names_;
  std::vector<Body> bodies_;
  std::map<std::pair<std::string, size_t>, size_t> numbers_;  // Of the bodies, by text and count of blanks.
};

}  // namespace ingot::codegen::cpu
