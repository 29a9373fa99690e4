// The CPU as a target. Its source is the same for every machine; the kernels' headers set the vector width.
#pragma once

#include "compiler/targets/target.h"

namespace ingot::codegen::cpu {

Machines machines_named(const std::vector<std::string>& names);

// The best of them that this process can run, or all if it can run none.
Machines best_for_host(const Machines& machines);

// The oldest of its architecture.
const Machine& plainest_like(const Machine& machine);

// For code that runs in the compiler, and a GPU library's host code. Sums depend on the vector width, so it
// is the same on every builder of one architecture.
const Machine& host_machine();

// Code that runs once is made small and quick to compile rather than fast.
enum class Runs : uint8_t { often, once };
std::unique_ptr<Target> make_target(Machines machines, Runs runs);

}  // namespace ingot::codegen::cpu
