// Loads and calls a library made by `ingot compile`. C++17, header-only, over ingot.h.
//
//   const ingot::Model model("model.so");
//   ingot::Context context(model);
//   const auto outputs = context.call({ingot::Input(values.data(), {2, 4})});
//   const float* result = outputs[0].data<float>();
//
// Each object keeps alive what it needs, so they may be destroyed in any order. Failures throw ingot::Error.
#pragma once

#include <dlfcn.h>
#include <elf.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ingot.h"

namespace ingot {
inline namespace host {

class Error : public std::runtime_error {
 public:
  Error(IngotStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  IngotStatus status() const { return status_; }

 private:
  IngotStatus status_;
};

template <class T>
constexpr IngotDataType data_type() {
  static_assert(std::is_arithmetic_v<T>, "16-bit floats have no C++ type: give their IngotDataType");
  const uint8_t code = std::is_same_v<std::remove_cv_t<T>, bool> ? INGOT_TYPE_BOOL
                       : std::is_floating_point_v<T>             ? INGOT_TYPE_FLOAT
                       : std::is_signed_v<T>                     ? INGOT_TYPE_INT
                                                                 : INGOT_TYPE_UINT;
  return {code, 8 * sizeof(T), 1};
}

// A view of dense host memory, which the model writes to if the program mutates that input. A Python number
// is an int64_t, double or bool with no dimensions.
class Input {
 public:
  Input(const void* data, IngotDataType type, std::vector<int64_t> shape)
      : data_(data), type_(type), shape_(std::move(shape)) {}
  template <class T>
  Input(const T* data, std::vector<int64_t> shape) : Input(data, data_type<T>(), std::move(shape)) {}

  // It points into this object.
  IngotTensor tensor() const {
    IngotTensor tensor{};
    tensor.data = const_cast<void*>(data_);
    tensor.device.device_type = static_cast<decltype(tensor.device.device_type)>(INGOT_DEVICE_CPU);
    tensor.ndim = static_cast<int32_t>(shape_.size());
    tensor.dtype = type_;
    tensor.shape = const_cast<int64_t*>(shape_.data());
    return tensor;
  }

 private:
  const void* data_;
  IngotDataType type_;
  std::vector<int64_t> shape_;
};

// A dense result in host memory. It outlives the model.
class Output {
 public:
  IngotDataType type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  size_t size() const { return size_; }  // In elements.
  void* bytes() const { return memory_.get(); }
  Input as_input() const { return {bytes(), type_, shape_}; }

  template <class T>
  T* data() const {
    if (type_.code != data_type<T>().code || type_.bits != data_type<T>().bits) {
      throw Error(INGOT_REFUSED, "the output's elements are not of the type asked for");
    }
    return static_cast<T*>(bytes());
  }

 private:
  friend class Context;

  static void* allocate(void* outputs, int32_t index, const IngotTensor* description, size_t bytes) noexcept {
    Output& output = static_cast<Output*>(outputs)[index];
    void* memory = nullptr;
    if (description->device.device_type != static_cast<int>(INGOT_DEVICE_CPU) ||
        posix_memalign(&memory, 64, bytes) != 0)
      return nullptr;
    try {
      output.memory_.reset(memory, std::free);
      output.shape_.assign(description->shape, description->shape + description->ndim);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
    output.type_ = description->dtype;
    output.size_ = bytes / (output.type_.bits / 8);
    return memory;
  }

  std::shared_ptr<void> memory_;
  IngotDataType type_{};
  std::vector<int64_t> shape_;
  size_t size_ = 0;
};

// The weights and threads. Copies are the same model, and any number of threads may share it.
class Model {
 public:
  explicit Model(const std::string& path, IngotModelOptions options = {}) : Model(open(path), options) {}

  // Code that is in memory, and stays there while `owner` lives.
  struct Code {
    IngotApiFunction query;
    std::shared_ptr<void> owner;
  };

  Model(const Code& code, IngotModelOptions options) : api_(code.query(INGOT_ABI_VERSION)) {
    if (api_ == nullptr) throw Error(INGOT_REFUSED, "the model is not of this ABI version");
    options.size = sizeof options;
    IngotModel* model = nullptr;
    char message[512] = "";
    const IngotStatus status = api_->model_create(&options, &model, message, sizeof message);
    if (status != INGOT_OK) throw Error(status, message);
    model_.reset(model, [api = api_, owner = code.owner](IngotModel* done) { api->model_destroy(done); });
  }

  const IngotApi& api() const { return *api_; }
  IngotModel* get() const { return model_.get(); }
  const char* signature() const { return api_->signature(); }  // JSON.

  int32_t entry(const std::string& name) const {
    const int32_t index = api_->find_entry(name.c_str());
    if (index < 0) throw Error(INGOT_REFUSED, "the model has no entry point '" + name + "'");
    return index;
  }

 private:
#ifdef __aarch64__
  static constexpr int other_machine = EM_X86_64;
  static constexpr char other_processor[] = "it is for x86-64; compile it with --cpu arm64";
#else
  static constexpr int other_machine = EM_AARCH64;
  static constexpr char other_processor[] = "it is for arm64, and this machine is x86-64";
#endif

  static Code open(const std::string& path) {
    const std::string failure = "cannot load '" + path + "': ";
    if (const char* fault = find_fault(path))
      throw Error(std::strcmp(fault, other_processor) == 0 ? INGOT_UNSUITABLE_HARDWARE : INGOT_REFUSED,
                  failure + fault);
    void* handle = dlopen(name_for_loader(path).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw Error(INGOT_REFUSED, failure + dlerror());
    Code code{reinterpret_cast<IngotApiFunction>(dlsym(handle, "ingot_api")), {handle, dlclose}};
    if (code.query == nullptr) throw Error(INGOT_REFUSED, failure + "it was not made by `ingot compile`");
    return code;
  }

  // dlopen maps a file that was cut short without complaint, and the process dies on touching what is
  // missing.
  static const char* find_fault(const std::string& path) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
    struct stat status{};
    if (!file || fstat(fileno(file.get()), &status) != 0) return std::strerror(errno);
    Elf64_Ehdr header{};
    if (std::fread(&header, sizeof header, 1, file.get()) != 1 ||
        std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
      return "it is not a shared library; make one with `ingot compile`";
    }
    if (header.e_machine == other_machine) return other_processor;
    bool is_whole = std::fseek(file.get(), static_cast<long>(header.e_phoff), SEEK_SET) == 0;
    for (int index = 0; is_whole && index < header.e_phnum; ++index) {
      Elf64_Phdr segment{};
      is_whole = std::fread(&segment, sizeof segment, 1, file.get()) == 1 &&
                 (segment.p_filesz == 0 ||
                  segment.p_offset + segment.p_filesz <= static_cast<uint64_t>(status.st_size));
    }
    return is_whole ? nullptr : "it is cut short";
  }

  // dlopen answers a name that it knows with the old library, even after the file has been replaced. So the
  // name spells the file's inode number, in separators that do not change what it refers to.
  static std::string name_for_loader(const std::string& path) {
    struct stat status{};
    const size_t name = path.rfind('/') + 1;
    std::string result = name == 0 ? "./" : path.substr(0, name);
    if (stat(path.c_str(), &status) == 0) {
      for (auto bits = status.st_ino; bits != 0; bits /= 2) result += bits % 2 != 0 ? "./" : "/";
    }
    return result + path.substr(name);
  }

  const IngotApi* api_ = nullptr;
  std::shared_ptr<IngotModel> model_;
};

// A program's mutable buffers, such as one conversation's cache. Copies are the same state.
using State = std::shared_ptr<IngotState>;

// The workspace. It serves one call at a time, so give each thread its own.
class Context {
 public:
  explicit Context(const Model& model, IngotContextOptions options = {}) : model_(model) {
    options.size = sizeof options;
    IngotContext* context = nullptr;
    char message[512] = "";
    const IngotStatus status =
        model.api().context_create(model.get(), &options, &context, message, sizeof message);
    if (status != INGOT_OK) throw Error(status, message);
    context_.reset(context, [model](IngotContext* done) { model.api().context_destroy(done); });
  }
  Context(Context&&) = default;
  Context& operator=(Context&&) = default;

  const Model& model() const { return model_; }
  const IngotApi& api() const { return model_.api(); }
  IngotContext* get() const { return context_.get(); }

  // Throws the context's message unless `status` is INGOT_OK: `check(model.api().state_reset(get(), state))`.
  void check(IngotStatus status) const {
    if (status != INGOT_OK) throw Error(status, model_.api().context_message(get()));
  }

  State create_state() const {
    IngotState* state = nullptr;
    check(model_.api().state_create(get(), &state));
    return {state, [model = model_](IngotState* done) { model.api().state_destroy(done); }};
  }

  // Calls a CPU model. Inputs and outputs are the signature's leaves, in its order.
  std::vector<Output> call(const std::vector<Input>& inputs, int32_t entry = 0, const State& state = {}) {
    std::vector<IngotTensor> tensors;
    tensors.reserve(inputs.size());
    for (const Input& input : inputs) tensors.push_back(input.tensor());
    const int32_t output_count = model_.api().output_count(entry);
    std::vector<Output> outputs(output_count > 0 ? output_count : 0);
    IngotCall request{};
    request.entry = entry;
    request.inputs = tensors.data();
    request.input_count = static_cast<int32_t>(tensors.size());
    request.state = state.get();
    request.allocate_output = Output::allocate;
    request.allocate_output_user = outputs.data();
    submit(request);
    return outputs;
  }

  // For all the rest: device memory, strides, the caller's buffers and cancelling.
  void submit(IngotCall request) {
    request.size = sizeof request;
    check(model_.api().call(get(), &request));
  }

  // Likewise for many states, with a row of each input and output for each.
  void submit(IngotCall request, const std::vector<State>& states) {
    if (!INGOT_API_HAS(&api(), call_batch))
      throw Error(INGOT_REFUSED, "the library is older than batches: compile it again");
    std::vector<IngotState*> handles;
    handles.reserve(states.size());
    for (const State& state : states) handles.push_back(state.get());
    request.size = sizeof request;
    check(api().call_batch(get(), &request, handles.data(), static_cast<int32_t>(handles.size())));
  }

 private:
  Model model_;
  std::shared_ptr<IngotContext> context_;
};

}  // namespace host
}  // namespace ingot
