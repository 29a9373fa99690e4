// A function that the library's host supplies.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// It has an operand for each tensor among its arguments, a scalar for each number, and any number of results.
class HostCall final : public Operation {
 public:
  static constexpr std::string_view kind = "host_call";

  enum class Kind : uint8_t { none, tensor, number, text, list };  // As the C ABI's INGOT_ARGUMENT_*.
  struct Argument {
    std::string name;
    Kind kind;
    int item_count = 0;  // Of a list. They follow it.
    std::string text = {};
  };

  HostCall(std::string function, std::vector<Argument> arguments)
      : function_(std::move(function)), arguments_(std::move(arguments)) {}

  const std::string& function() const { return function_; }
  const std::vector<Argument>& arguments() const { return arguments_; }

  std::string_view name() const override { return kind; }
  std::string attributes() const override { return function_; }
  bool is_pure() const override { return false; }

 private:
  std::string function_;
  std::vector<Argument> arguments_;
};

}  // namespace ingot
