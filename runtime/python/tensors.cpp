#include "runtime/python/tensors.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <span>

namespace ingot::python {
namespace {

constexpr IngotDevice host_memory{INGOT_DEVICE_CPU, 0};

PyObject* helpers() {
  static PyObject* module = nullptr;
  if (module == nullptr) module = own(PyImport_ImportModule("ingot._frameworks")).release();
  return module;
}

const ExchangeApi* exchange_of(PyObject* adapter) {
  const Object capsule = own(PyObject_GetAttrString(adapter, "exchange"));
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.get(), name) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.get(), name));
  return api->major_version == 1 && api->view_object != nullptr ? api : nullptr;
}

// Null if `type` is no kind of tensor. What is learnt is kept for good.
const Framework* framework_of(PyObject* type) {
  static auto& known = *new std::deque<Framework>;
  for (const Framework& framework : known) {
    if (framework.type == type) return &framework;
  }
  Object adapter = own(PyObject_CallMethod(helpers(), "adapter_of", "O", type));
  if (adapter.get() == Py_None) return nullptr;
  const bool is_torch = own(PyObject_GetAttrString(adapter.get(), "is_torch")).get() == Py_True;
  const ExchangeApi* exchange = exchange_of(adapter.get());
  return &known.emplace_back(Framework{Py_NewRef(type), adapter.release(), is_torch, exchange});
}

// From a buffer's format, in the syntax of the struct module.
bool read_format(const Py_buffer& buffer, IngotDataType& type) {
  const char* format = buffer.format;
  if (*format != '\0' && strchr("@=<", *format) != nullptr) ++format;
  if (strcmp(format, "Zf") == 0 || strcmp(format, "Zd") == 0) {
    type = {INGOT_TYPE_COMPLEX, static_cast<uint8_t>(buffer.itemsize * 8), 1};
    return true;
  }
  if (format[0] == '\0' || format[1] != '\0') return false;
  const struct {
    const char* letters;
    uint8_t code;
  } families[] = {{"efd", INGOT_TYPE_FLOAT},
                  {"bhilq", INGOT_TYPE_INT},
                  {"BHILQ", INGOT_TYPE_UINT},
                  {"?", INGOT_TYPE_BOOL}};
  for (const auto& family : families) {
    if (strchr(family.letters, *format) == nullptr) continue;
    type = {family.code, static_cast<uint8_t>(buffer.itemsize * 8), 1};
    return true;
  }
  return false;
}

// DLPack drops the flag by which torch negates lazily. If it is real, such a tensor is the imaginary part of
// a complex one, so no two of its elements are neighbours.
bool may_be_negated(const IngotTensor& tensor) {
  if (tensor.dtype.code == INGOT_TYPE_COMPLEX) return true;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; --axis) {
    if (tensor.strides[axis] == 1 && tensor.shape[axis] > 1) return false;
  }
  return tensor.dtype.code == INGOT_TYPE_FLOAT;
}

// For a tensor without storage, torch gives null plus its offset. So only a low address can be one.
bool lacks_storage(PyObject* value, const IngotTensor& tensor) {
  constexpr uint64_t lowest_mapping = uint64_t{1} << 46;
  const uint64_t address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  if (address >= lowest_mapping || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) != 0) return false;
  static PyObject* const storage_offset = PyUnicode_InternFromString("storage_offset");
  const uint64_t offset =
      PyLong_AsUnsignedLongLong(own(PyObject_CallMethodObjArgs(value, storage_offset, nullptr)).get());
  if (PyErr_Occurred() != nullptr) throw Raised{};
  return address == 0 || address == offset * (tensor.dtype.bits / 8);
}

void prefer_huge_pages(char* data, size_t bytes) {
  constexpr size_t page = 4096;
  constexpr size_t worthwhile = 4 << 20;
  if (bytes < worthwhile) return;
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % page;
  madvise(data + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
}

}  // namespace

const Framework& default_framework(bool is_cuda) {
  const Object type = own(PyObject_CallMethod(helpers(), "default_type", "O", is_cuda ? Py_True : Py_False));
  return *framework_of(type.get());
}

void* current_cuda_stream(const Framework* framework, int device) {
  void* stream = nullptr;
  if (framework != nullptr && framework->exchange != nullptr) {
    if (framework->exchange->current_stream(INGOT_DEVICE_CUDA, device, &stream) != 0) throw Raised{};
    return stream;
  }
  return PyLong_AsVoidPtr(own(PyObject_CallMethod(helpers(), "current_stream", "i", device)).get());
}

Object shape_of(const IngotTensor& tensor) {
  Object shape = own(PyTuple_New(tensor.ndim));
  for (int axis = 0; axis < tensor.ndim; ++axis)
    PyTuple_SetItem(shape.get(), axis, own(PyLong_FromLongLong(tensor.shape[axis])).release());
  return shape;
}

void note_written(PyObject* tensor) {
  const Framework* framework = framework_of(reinterpret_cast<PyObject*>(Py_TYPE(tensor)));
  if (framework == nullptr || !framework->is_torch) return;
  static PyObject* const method = PyUnicode_InternFromString("note_written");
  PyObject* pending[3] = {};
  PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
  const Object result(PyObject_CallMethodObjArgs(framework->adapter, method, tensor, nullptr));
  if (pending[0] != nullptr) {
    PyErr_Restore(pending[0], pending[1], pending[2]);
  } else if (!result) {
    throw Raised{};
  }
}

const Framework& View::of_tensor(PyObject* value, const std::string& name, bool is_written,
                                 IngotTensor& tensor) {
  const Framework* framework = framework_of(reinterpret_cast<PyObject*>(Py_TYPE(value)));
  if (framework == nullptr) {
    refuse(name + " must be a torch tensor or a NumPy array, not " + type_name_of(value));
  }
  if (!framework->is_torch) {
    of_array(*framework, value, name, tensor);
    if (is_written && buffer_.readonly != 0) refuse(name + " is written, so it must not be read-only");
    return *framework;
  }
  of_torch(*framework, value, name, tensor);
  if (lacks_storage(value, tensor)) {
    refuse(name + " is a " + type_name_of(value) +
           " with no memory of its own, like a fake, functional, wrapped or freed tensor: pass a plain one");
  }
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  const bool is_conjugated = tensor.dtype.code == INGOT_TYPE_COMPLEX &&
                             own(PyObject_CallMethod(value, "is_conj", nullptr)).get() == Py_True;
  if (is_conjugated ||
      (may_be_negated(tensor) && own(PyObject_CallMethodObjArgs(value, is_neg, nullptr)).get() == Py_True)) {
    if (is_written) refuse(name + " is written, so it must not be a negated view or a conjugated one");
    kept_ = own(PyObject_CallMethod(framework->adapter, "resolved", "O", value));
    of_torch(*framework, kept_.get(), name, tensor);
  }
  return *framework;
}

void View::of_torch(const Framework& framework, PyObject* value, const std::string& name,
                    IngotTensor& tensor) {
  if (framework.exchange != nullptr) {
    if (framework.exchange->view_object(value, &tensor) == 0) return;
  } else {
    kept_.reset(PyObject_CallMethod(framework.adapter, "export", "O", value));
    // DLManagedTensor starts with its tensor.
    if (const void* exported = kept_ ? PyCapsule_GetPointer(kept_.get(), "dltensor") : nullptr) {
      tensor = *static_cast<const IngotTensor*>(exported);
      return;
    }
  }
  refuse(name + " is not a plain strided tensor: " + take_error_text());
}

void View::of_array(const Framework& framework, PyObject* value, const std::string& name,
                    IngotTensor& tensor) {
  IngotDataType type{};
  if (PyObject_GetBuffer(value, &buffer_, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();  // The buffer protocol cannot describe bfloat16 or float8.
    kept_ = own(PyObject_CallMethod(framework.adapter, "export", "O", value));
    if (kept_.get() == Py_None) refuse(name + " has a dtype that no model takes");
    if (PyObject_GetBuffer(PyTuple_GetItem(kept_.get(), 0), &buffer_, PyBUF_RECORDS_RO) != 0) throw Raised{};
    type = {static_cast<uint8_t>(PyLong_AsLong(PyTuple_GetItem(kept_.get(), 1))),
            static_cast<uint8_t>(8 * buffer_.itemsize), 1};
  }
  if (!kept_ && !read_format(buffer_, type)) {
    refuse(name + " has a dtype or byte order that no model takes: '" + buffer_.format + "'");
  }
  strides_.resize(buffer_.ndim);
  for (int axis = 0; axis < buffer_.ndim; ++axis) {
    if (buffer_.shape[axis] > 1 && buffer_.strides[axis] % buffer_.itemsize != 0) {
      refuse(name + " has strides that are not whole elements: pass a copy");
    }
    strides_[axis] = buffer_.strides[axis] / buffer_.itemsize;
  }
  tensor = {buffer_.buf, host_memory, buffer_.ndim, type, buffer_.shape, strides_.data(), 0};
}

void View::of_number(PyObject* value, Kind kind, const std::string& name, IngotTensor& tensor) {
  tensor = {&integer_, host_memory, 0, {INGOT_TYPE_INT, 64, 1}, nullptr, nullptr, 0};
  if (kind == Kind::boolean) {
    if (!PyBool_Check(value)) refuse(name + " must be a bool, not " + type_name_of(value));
    integer_ = value == Py_True ? 1 : 0;
    tensor.dtype = {INGOT_TYPE_BOOL, 8, 1};
  } else if (kind == Kind::real) {
    real_ = PyFloat_AsDouble(value);
    tensor.dtype.code = INGOT_TYPE_FLOAT;
  } else {
    integer_ = PyLong_AsLongLong(value);
  }
  if (PyErr_Occurred() != nullptr) {
    refuse(name + " must be " + (kind == Kind::real ? "a float: " : "an int of 64 bits: ") +
           take_error_text());
  }
}

void View::clear() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  kept_.reset();
}

// One allocation holds the DLPack header, the shape, the strides and the data.
void* Result::allocate_plain(const IngotTensor& description, size_t bytes) {
  constexpr size_t alignment = 64;
  const int rank = description.ndim;
  const size_t header_bytes = sizeof(ManagedTensor) + 2 * sizeof(int64_t) * rank;
  char* memory = static_cast<char*>(malloc(header_bytes + alignment + bytes));
  if (memory == nullptr) return nullptr;
  plain_.reset(new (memory)
                   ManagedTensor{1, 0, nullptr, [](ManagedTensor* self) { free(self); }, 0, description});
  IngotTensor& tensor = plain_->tensor;
  tensor.shape = reinterpret_cast<int64_t*>(memory + sizeof(ManagedTensor));
  tensor.strides = tensor.shape + rank;
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = description.shape[axis];
    tensor.strides[axis] = stride;
    stride *= std::max<int64_t>(description.shape[axis], 1);
  }
  char* data = memory + header_bytes;
  data += -reinterpret_cast<uintptr_t>(data) % alignment;
  prefer_huge_pages(data, bytes);
  tensor.data = data;
  return data;
}

PyObject* Result::maker_for(const Framework& framework, const IngotTensor& description) {
  const std::span sizes(description.shape, description.ndim);
  if (maker_.framework == &framework && maker_.type.code == description.dtype.code &&
      maker_.type.bits == description.dtype.bits && std::ranges::equal(maker_.shape, sizes)) {
    return maker_.function.get();
  }
  const Object shape = shape_of(description);
  const int device = description.device.device_type == INGOT_DEVICE_CPU ? -1 : description.device.device_id;
  const Object place = own(Py_BuildValue("iii", description.dtype.code, description.dtype.bits, device));
  static PyObject* const maker = PyUnicode_InternFromString("maker");
  maker_ = {own(PyObject_CallMethodObjArgs(framework.adapter, maker, shape.get(), place.get(), nullptr)),
            &framework,
            description.dtype,
            {sizes.begin(), sizes.end()}};
  return maker_.function.get();
}

void* Result::allocate_object(const Framework& framework, const IngotTensor& description,
                              const std::string& name) {
  object_ = own(PyObject_CallNoArgs(maker_for(framework, description)));
  IngotTensor tensor{};
  View().of_tensor(object_.get(), name, true, tensor);
  object_data_ = static_cast<char*>(tensor.data) + tensor.byte_offset;
  return object_data_;
}

Object Result::finish(Kind kind, const Framework& framework) {
  if (object_) return std::move(object_);
  if (!plain_) throw std::bad_alloc();
  const void* data = plain_->tensor.data;
  switch (kind) {
    case Kind::integer: return own(PyLong_FromLongLong(*static_cast<const int64_t*>(data)));
    case Kind::real: return own(PyFloat_FromDouble(*static_cast<const double*>(data)));
    case Kind::boolean: return own(PyBool_FromLong(*static_cast<const uint8_t*>(data)));
    case Kind::tensor: break;
  }
  void* object = nullptr;
  if (framework.exchange->import_object(plain_.release(), &object) != 0) throw Raised{};
  return Object(static_cast<PyObject*>(object));
}

void Result::clear() {
  plain_.reset();
  object_.reset();
}

}  // namespace ingot::python
