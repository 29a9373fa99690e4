// The text of an entry point's host code. It is compiled without optimisation, where each value has a place
// of its own on the stack. So that a call's stack does not grow with the model, long code is cut into short
// functions, and what they share is in one `Frame`.
#pragma once

#include <deque>

#include "compiler/codegen/printer.h"

namespace ingot::codegen {

class HostFunctions {
 public:
  // Of the function that is being printed. The printer knows what `exprs` need from the frame.
  SourceText& out() { return open_.back().text; }
  Printer& printer(std::span<const Expr> exprs = {});
  std::string scalar(Expr expr) { return printer({&expr, 1}).scalar(expr); }

  // Adds a member to the frame, which starts as zeros, and returns how to refer to it.
  std::string add_member(std::string_view type, const std::string& name, size_t count = 0);
  const std::string& variable_of(Expr symbol);

  // Defines `bool function(rt::Call* call, type parameter)`. Its body finds the parameter in the frame.
  void define(std::string_view function, std::string_view type, const std::string& parameter,
              const std::function<void()>& print_body);

  // Prints items that share nothing but the frame, moving on to further functions as this one fills.
  void each(size_t count, const std::function<void(size_t)>& print_item);

  // Prints code that runs only sometimes, or again and again.
  void block(std::string_view header, const std::function<void()>& print_body);

  void write_to(SourceText& out) const;

 private:
  struct Function {
    std::string name;
    SourceText text;
    Printer printer{text, {.on_overflow = "return overflowed(call);"}};
  };

  void open_part();
  std::string close_part();
  void compute_sum(Expr sum);

  std::deque<Function> open_;
  std::string parts_;
  int part_count_ = 0;
  struct Definition {
    std::string header, parameter, call;
  };
  std::vector<Definition> definitions_;
  std::vector<std::string> members_;
  size_t frame_words_ = 0;
  std::map<Expr, std::string, ExprOrder> variables_;
  std::map<Expr, std::string, ExprOrder> sums_;  // The long ones that the frame holds at this point.
  std::deque<Expr> recent_sums_;
};

}  // namespace ingot::codegen
