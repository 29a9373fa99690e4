// An ONNX file as plain data. Its text points into the mapped file, which the Model keeps.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/support/bytes.h"

namespace ingot::onnx {

// docs/limits.md lists these.
namespace limits {
constexpr size_t parts = 4'000'000;  // Nodes, attributes, tensors and names.
constexpr size_t nodes = 500'000;    // With functions and bodies counted for each use.
constexpr size_t rank = 32;
constexpr int depth = 16;  // Of subgraphs and of calls.
constexpr int64_t elements = int64_t{1} << 48;
constexpr int64_t opset = 29;
}  // namespace limits

using Names = std::vector<std::string_view>;

struct StoredTensor {
  std::string_view name;
  int64_t type = 0;
  std::vector<int64_t> sizes;
  // The elements are in one of these.
  Bytes bytes;
  std::vector<int64_t> integers;
  std::map<std::string_view, std::string_view> external;
};

struct Dimension {
  int64_t size = -1;
  std::string_view name;
};

// An input or output of a graph.
struct Declaration {
  std::string_view name;
  bool is_tensor = true;
  int64_t type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct Subgraph;

struct Attribute {
  std::string_view reference;  // In a function: the caller's attribute that this one stands for.
  std::vector<int64_t> integers;
  std::vector<double> numbers;
  Names texts;
  std::shared_ptr<const StoredTensor> tensor;
  std::shared_ptr<const Subgraph> graph;
};
using Attributes = std::map<std::string_view, Attribute>;

struct FileNode {
  std::string_view name, domain;
  std::string type;       // With the domain, if it has one: "com.microsoft.FastGelu".
  Names inputs, outputs;  // An empty name leaves one out.
  Attributes attributes;
};

struct Subgraph {
  std::vector<FileNode> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<Declaration> inputs, outputs;
};

struct Function {
  Subgraph body;
  Attributes defaults;
  int64_t opset = 0;
};

struct Model {
  Bytes file;
  Subgraph graph;
  int64_t opset = 0;                          // Of the default domain.
  std::map<std::string, Function> functions;  // By FileNode::type.
};

Model read_model(const Bytes& file);

}  // namespace ingot::onnx
