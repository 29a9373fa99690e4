// The descriptor of a hand-written CPU kernel, and the source that it prints its call into.
#pragma once

#include "compiler/codegen/routine.h"
#include "compiler/schedule/implementation.h"

namespace ingot::codegen::cpu {

class CallSource {
 public:
  CallSource(const Routine& routine, Printer& printer);

  const Routine& routine() const { return routine_; }
  Printer& printer() { return printer_; }
  const step::LibraryCall& call() const { return call_; }
  const Operand& operand(size_t position) const { return call_.operands.at(position); }
  DType type_of(const Operand& operand) const { return routine_.buffers.at(operand.buffer).dtype; }

  // Each gives source for a value.
  std::string scalar(Expr value) { return printer_.scalar(value); }
  std::string array(const Exprs& values);
  std::string address(const Operand& operand) { return printer_.address(operand.buffer, operand.offset); }
  std::string view(const Operand& operand, std::initializer_list<int> order = {0, 1, 2, 3});  // A cpu::View.
  std::string result();  // A cpu::Result: the first result's address, or the epilogue.

  // Prints `function(call, {fields})`, which `header` declares and which gives false for failure.
  void invoke(std::string header, std::string_view function, const Fields& fields);
  const std::string& header() const { return header_; }

 private:
  std::string as_words(const Operand& operand);  // The library moves any 32 bits as a float.

  const Routine& routine_;
  const step::LibraryCall& call_;
  Printer& printer_;
  std::string header_;
};

class LibraryKernel : public Implementation {
 public:
  using Implementation::Implementation;
  virtual void emit(CallSource& source) const = 0;
};

constexpr const char* library_header = "kernels/cpu/library.h";

}  // namespace ingot::codegen::cpu
