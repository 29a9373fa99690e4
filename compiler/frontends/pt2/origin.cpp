// Reads the stack traces that PyTorch records for each node.
#include "compiler/frontends/pt2/origin.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "compiler/support/text.h"

namespace ingot::pt2 {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t longest_text = 160;

std::string_view before(std::string_view text, std::string_view stop) {
  return text.substr(0, text.find(stop));
}

std::string_view after(std::string_view text, std::string_view start) {
  const size_t found = text.find(start);
  return found == npos ? "" : text.substr(found + start.size());
}

bool is_torch_file(std::string_view file) {
  std::string path(file);
  std::ranges::replace(path, '\\', '/');
  return std::ranges::any_of(std::array{"-packages/torch/", "/torch/nn/", "/torch/_"},
                             [&](const char* folder) { return path.find(folder) != npos; });
}

// A frame reads: File "PATH", line 38, in forward\n    CODE
std::string describe_frame(std::string_view frame) {
  const std::string_view path = before(frame, "\"");
  const std::string_view line = before(before(after(frame, "\", line "), ","), "\n");
  std::string_view code = before(after(frame, "\n"), "\n");
  code.remove_prefix(std::min(code.find_first_not_of(' '), code.size()));
  const std::string place = fmt::format("{}:{}", path.substr(path.find_last_of("/\\") + 1), line);
  const std::string text = code.empty() ? place : fmt::format("{}: {}", place, code);
  return text.size() > longest_text ? printable(text.substr(0, longest_text)) + "..." : printable(text);
}

// The stack is "key,path,class;key,path,class", outermost first.
std::string_view module_path(std::string_view stack) {
  return before(after(stack.substr(stack.rfind(';') + 1), ","), ",");
}

// "add" for "aten.add_.Tensor".
std::string_view short_name(std::string_view name) {
  name = before(after(name, "."), ".");
  name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
  return name.substr(0, name.find_last_not_of('_') + 1);
}

}  // namespace

std::string_view operator_name(const ExportedNode& node) {
  constexpr std::string_view prefix = "torch.ops.";
  return std::string_view(node.target).substr(node.target.starts_with(prefix) ? prefix.size() : 0);
}

std::string source_line(std::string_view stack_trace) {
  constexpr std::string_view marker = "File \"";
  std::string_view innermost;
  std::string_view users;
  for (auto rest = after(stack_trace, marker); !rest.empty(); rest = after(rest, marker)) {
    if (rest.starts_with("<eval_with_key>")) continue;  // Code that tracing wrote.
    innermost = before(rest, marker);
    if (!is_torch_file(before(rest, "\""))) users = innermost;
  }
  return innermost.empty() ? "" : describe_frame(users.empty() ? innermost : users);
}

std::shared_ptr<const Origin> origin_of(const ExportedNode& node) {
  const auto outputs = leaves_of(node.outputs);
  const auto* first = outputs.empty() ? nullptr : outputs[0]->as<Reference>();
  return std::make_shared<const Origin>(Origin{.operation = printable(short_name(operator_name(node))),
                                               .source = source_line(node.stack_trace),
                                               .module = printable(module_path(node.module_stack)),
                                               .node = first == nullptr ? "" : printable(first->name)});
}

}  // namespace ingot::pt2
