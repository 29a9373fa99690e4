// Torch tensors, NumPy arrays and Python numbers as the ABI's tensors, and back. What need not be fast is
// left to ingot._frameworks.
#pragma once

#include <string>
#include <vector>

#include "runtime/python/dlpack.h"
#include "runtime/python/object.h"

namespace ingot::python {

// How a leaf of the signature appears in Python: the first letter of its kind.
enum class Kind : char { tensor = 't', integer = 'i', real = 'f', boolean = 'b' };

// What is known of a Python type.
struct Framework {
  PyObject* type;
  PyObject* adapter;  // An ingot._frameworks.Adapter.
  bool is_torch;
  const ExchangeApi* exchange;  // Null for NumPy and for an older torch.
};

// The one that answers a call without tensor arguments.
const Framework& default_framework(bool is_cuda);

void* current_cuda_stream(const Framework* framework, int device);

Object shape_of(const IngotTensor& tensor);  // A tuple.

// Tells autograd that a tensor was written, so that it refuses gradients that need the old values. An
// exception that is already set stays so.
void note_written(PyObject* tensor);

// Keeps what a borrowed IngotTensor points to.
class View {
 public:
  View() = default;
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { clear(); }

  // `name` starts a refusal's message. `value` must outlive the view.
  const Framework& of_tensor(PyObject* value, const std::string& name, bool is_written, IngotTensor& tensor);
  void of_number(PyObject* value, Kind kind, const std::string& name, IngotTensor& tensor);
  void clear();

 private:
  void of_torch(const Framework& framework, PyObject* value, const std::string& name, IngotTensor& tensor);
  void of_array(const Framework& framework, PyObject* value, const std::string& name, IngotTensor& tensor);

  Object kept_;
  Py_buffer buffer_{};
  std::vector<int64_t> strides_;
  union {
    int64_t integer_ = 0;
    double real_;
  };
};

// One output of a running call.
class Result {
 public:
  // Memory that needs no GIL and that `finish` turns into a number or a torch tensor. Null if there is none.
  void* allocate_plain(const IngotTensor& description, size_t bytes);
  // A tensor from the framework's own allocator. Returns its data.
  void* allocate_object(const Framework& framework, const IngotTensor& description, const std::string& name);

  bool has_object() const { return object_ != nullptr; }
  void* object_data() const { return object_data_; }

  Object finish(Kind kind, const Framework& framework);
  void clear();

 private:
  PyObject* maker_for(const Framework& framework, const IngotTensor& description);

  struct Free {
    void operator()(ManagedTensor* tensor) const { tensor->release(tensor); }
  };
  std::unique_ptr<ManagedTensor, Free> plain_;
  Object object_;
  // What makes the framework's tensors of the kind last asked for, which the next call is likely to repeat.
  struct Maker {
    Object function;
    const Framework* framework = nullptr;
    IngotDataType type{};
    std::vector<int64_t> shape;
  } maker_;
  void* object_data_ = nullptr;
};

}  // namespace ingot::python
