#include "compiler/codegen/source_text.h"

namespace ingot::codegen {

void SourceText::add_line(std::string_view line) {
  if (!line.empty()) text_.append(2 * static_cast<size_t>(depth_), ' ').append(line);
  text_ += '\n';
}

void SourceText::open(std::string_view header) {
  line("{}{}{{", header, header.empty() ? "" : " ");
  ++depth_;
}

void SourceText::close(std::string_view footer) {
  --depth_;
  add_line(footer);
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '?') {
      literal += {'\\', c};
    } else if (c >= ' ' && c <= '~') {
      literal += c;
    } else {
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return literal + '"';
}

std::string identifier(std::string_view text) {
  std::string name;
  bool follows_gap = false;
  for (const char c : text) {
    const bool is_kept =
        (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9' && !name.empty());
    if (is_kept && follows_gap && !name.empty()) name += '_';
    if (is_kept) name += c;
    follows_gap = !is_kept;
  }
  return name;
}

std::string listed(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : separator).append(items[i]);
  return text;
}

std::string designated(const Fields& fields) {
  std::vector<std::string> items;
  for (const auto& [name, value] : fields) items.push_back(fmt::format(".{} = {}", name, value));
  return fmt::format("{{{}}}", listed(items));
}

}  // namespace ingot::codegen
