// Runs the nodes of a file's graphs and functions, which builds ingot's graph.
#pragma once

#include "compiler/frontends/onnx/call.h"
#include "compiler/frontends/onnx/file/stored_tensors.h"

namespace ingot::onnx {

// The outputs of the model's graph. `intermediates`, unless null, gets the tensors of its own nodes.
Values interpret(const Model& model, StoredTensors stored, Builder& builder,
                 const std::map<std::string_view, Value>& inputs, std::vector<GraphOutput>* intermediates);

// "'/encoder/MatMul'", or for a node without a name, "for 'y'".
std::string label_of(const FileNode& node);

}  // namespace ingot::onnx
