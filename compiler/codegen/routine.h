// A Launch or LibraryCall as a function of its own, so that equal steps of different layers share one.
#pragma once

#include "compiler/codegen/printer.h"

namespace ingot::codegen {

// Its arguments are rt::Slots: the buffers' addresses, then the scalars, then the checks' texts.
struct Routine {
  std::string name;  // An identifier made of what it fuses.
  Step step;         // With `parameters` in place of everything that the host can compute.
  std::map<BufferId, Buffer>
      buffers;  // All that it touches. A row buffer's shape is in terms of `parameters`.

  std::vector<BufferId> pointers;  // The buffers that are passed.
  Exprs parameters;                // Symbols,
  Exprs arguments;                 // and their values in the wrapper.
  std::vector<std::string> texts;  // For each check, in the kernel's order.

  SpellConstant spell_constant = {};  // For its printers, where some constants are further arguments.

  size_t first_text_slot() const { return pointers.size() + parameters.size(); }
};

constexpr std::string_view routine_header = "bool run(rt::Call* call, const rt::Slot* arguments, int step)";

Routine routine_of(const Step& step, const Program& program);

// Declares and names the routine's pointers and parameters, from the slots in the variable `arguments`.
void unpack_arguments(const Routine& routine, Printer& printer);

// The DType, as source.
std::string runtime_type(DType type);

// The member of rt::Slot that carries a value of this type.
std::string_view slot_member(DType type);

// What initialises an rt::Shown, for each value of a message.
std::vector<std::string> shown_values(const Exprs& values, Printer& printer);

// Host expressions (float64) for a profile, and to decide how many threads are worth waking.
struct Work {
  Expr flops;
  Expr bytes;
};
Work work_of(const Routine& routine);
Expr cost_of_point(const Kernel& kernel);  // Of one (row, tile, column), in cost_of's units.

// Prints the end of a routine's function: the profile's mark, and success.
void finish_routine(const Routine& routine, Printer& printer);

}  // namespace ingot::codegen
