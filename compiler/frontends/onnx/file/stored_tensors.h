// ONNX's element types, and the tensors that a file stores.
#pragma once

#include <filesystem>

#include "compiler/frontends/onnx/file/model.h"
#include "compiler/graph/builder.h"

namespace ingot::onnx {

// Integers of under 8 bits are held in bytes.
struct StoredType {
  DType held;
  int bits;
};
StoredType element_of(int64_t type);
DType dtype_of(int64_t type);  // Refuses those of under 8 bits.

class StoredTensors {
 public:
  // `data_files`, unless null, gets each file of external data that is read.
  StoredTensors(const std::string& model_path, std::vector<Bytes>* data_files);

  Tensor load(Builder& builder, const StoredTensor& stored);

 private:
  Bytes external_bytes(const StoredTensor& stored, size_t size);
  const Bytes& external_file(std::string_view location);

  std::filesystem::path model_path_;
  std::map<std::string_view, Bytes> files_;
  std::vector<Bytes>* data_files_;
};

}  // namespace ingot::onnx
