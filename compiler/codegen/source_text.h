// Indented source, line by line.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace ingot::codegen {

class SourceText {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...));
  }
  void add_line(std::string_view line);

  void open(std::string_view header);  // Adds the brace.
  void close(std::string_view footer = "}");

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
};

// A string literal of any bytes. This is the only way for text from a model's file to enter source.
std::string string_literal(std::string_view text);

// Only the letters and digits of `text`, with underscores between their runs.
std::string identifier(std::string_view text);

std::string listed(const std::vector<std::string>& items, std::string_view separator = ", ");

// The names and values of a struct's members, in the struct's order.
using Fields = std::vector<std::pair<std::string_view, std::string>>;
std::string designated(const Fields& fields);  // "{.rows = p0, .columns = 64L}"

}  // namespace ingot::codegen
