// The CPU's code generator. Its source is the same for every level; the headers set the vector width.
#pragma once

#include <set>

#include "compiler/codegen/backend.h"
#include "compiler/targets/cpu/families.h"

namespace ingot::codegen {

class CpuBackend : public Backend {
 public:
  // `levels` are as INGOT_LEVEL spells them, best first. Code that `runs_once` is made small rather than
  // fast.
  CpuBackend(std::vector<std::string> levels, bool runs_once)
      : levels_(std::move(levels)), runs_once_(runs_once) {}

  int add(const Routine& routine) override;
  size_t routine_count() const override { return routines_.size(); }
  std::vector<std::string> hardware() const override;
  std::string wrapper_prologue() const override;

  // The routines in a few files, so that they compile in parallel. Each is compiled for every level.
  std::vector<std::string> sources() const;

 private:
  struct Generated {
    std::string name;
    Pattern pattern;
    size_t argument_count;
    std::string header;  // One that it needs beyond the prelude.
  };

  std::string source_of(const std::vector<size_t>& family) const;

  std::vector<std::string> levels_;
  bool runs_once_;
  std::vector<Generated> routines_;
  std::map<std::string, int> places_;  // By text.
  std::vector<std::vector<size_t>> families_;
  std::map<std::string, size_t> family_places_;  // By key.
};

}  // namespace ingot::codegen
