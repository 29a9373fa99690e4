#include "cmd/caller.h"

#include <fmt/format.h>

#include "cmd/log.h"
#include "cmd/paths.h"
#include "cmd/tensors/tensor_files.h"
#include "compiler/support/error.h"

namespace ingot::cmd {
namespace {

// It points to the tensor's sizes.
IngotTensor describe(DenseTensor& tensor, const void* data, int32_t device_type) {
  return {.data = const_cast<void*>(data),
          .device = {device_type, 0},
          .ndim = static_cast<int32_t>(tensor.sizes.size()),
          .dtype = {static_cast<uint8_t>(element_type(tensor.dtype).encoding),
                    static_cast<uint8_t>(bit_width(tensor.dtype)), 1},
          .shape = tensor.sizes.data()};
}

host::Model open_model(const ModelArguments& model, const IngotModelOptions& options) {
  if (is_library(model.paths)) return host::Model(model.paths[0], options);
  CompileOptions compile = model.compile;
  compile.has_external_weights = options.weights_path != nullptr || options.weights != nullptr;
  const auto program = std::make_shared<LoadedProgram>(sources_of(model.paths), compile);
  clear_progress();
  return {{reinterpret_cast<IngotApiFunction>(program->api_address()), program}, options};
}

host::Context open_context(const ModelArguments& model, const CallArguments& call) {
  IngotModelOptions model_options{.size = sizeof(IngotModelOptions)};
  model_options.threads = call.threads;
  std::optional<std::vector<NamedTensor>> state_dict = read_torch_weights(call.weights_path);
  std::vector<IngotWeight> weights;
  if (state_dict) {
    weights.reserve(state_dict->size() + 1);  // Even an empty one is not null.
    for (auto& [name, tensor] : *state_dict)
      weights.push_back({name.c_str(), describe(tensor, tensor.data.data(), INGOT_DEVICE_CPU)});
    model_options.weights = weights.data();
    model_options.weight_count = weights.size();
  } else if (!call.weights_path.empty()) {
    model_options.weights_path = call.weights_path.c_str();
  }
  IngotContextOptions context_options{.size = sizeof(IngotContextOptions)};
  context_options.memory_limit = call.memory_limit;
  return host::Context(open_model(model, model_options), context_options);
}

int32_t choose_entry(const Signature& signature, const std::string& wanted) {
  if (wanted.empty() && signature.entries.size() == 1) return 0;
  std::vector<std::string> names;
  for (const Entry& entry : signature.entries) {
    if (entry.name == (wanted.empty() ? Source().name : wanted)) return static_cast<int32_t>(names.size());
    names.push_back(entry.name);
  }
  throw UserError("--entry must be one of {}", fmt::join(names, ", "));
}

}  // namespace

Caller::Caller(const ModelArguments& model, const CallArguments& call)
    : context_(open_context(model, call)),
      state_(context_.create_state()),
      signature_(parse_signature(context_.api().signature())),
      is_on_gpu_(signature_.device == "cuda") {
  call_.entry = choose_entry(signature_, call.entry);
  if (!is_library(model.paths)) archive_ = sources_of(model.paths)[call_.entry].path;
  outputs_.resize(entry().outputs.size());
  call_.state = state_.get();
  call_.allocate_output = allocate_output;
  call_.allocate_output_user = outputs_.data();
}

std::vector<DenseTensor> Caller::read_inputs(const std::vector<std::string>& arguments) const {
  std::vector<DenseTensor> tensors;
  std::vector<std::string> missing;
  const std::vector<std::optional<DenseTensor>> places = read_tensors(arguments, entry().inputs, "input");
  for (size_t index = 0; index < places.size(); ++index) {
    if (const std::optional<DenseTensor>& place = places[index]) {
      tensors.push_back(*place);
    } else {
      missing.push_back(entry().inputs[index].name);
    }
  }
  if (missing.empty()) return tensors;
  throw UserError("no value for {}: give --input a .safetensors, .npy, .npz, .pt or .pt2 file",
                  fmt::join(missing, ", "));
}

void Caller::set_inputs(std::vector<DenseTensor> tensors) {
  input_tensors_ = std::move(tensors);
  input_buffers_.clear();
  inputs_.clear();
  for (DenseTensor& tensor : input_tensors_) {
    const bool is_on_gpu = is_on_gpu_ && entry().inputs[inputs_.size()].is_tensor();
    const Buffer& buffer = input_buffers_.emplace_back(tensor.data.size(), is_on_gpu);
    buffer.write(tensor.data.view());
    inputs_.push_back(describe(tensor, buffer.data(), is_on_gpu ? INGOT_DEVICE_CUDA : INGOT_DEVICE_CPU));
  }
  call_.inputs = inputs_.data();
  call_.input_count = static_cast<int32_t>(inputs_.size());
}

void* Caller::allocate_output(void* outputs, int32_t index, const IngotTensor* description,
                              size_t bytes) try {
  Output& output = static_cast<Output*>(outputs)[index];
  if (bytes > output.buffer.capacity())
    output.buffer = Buffer(bytes, description->device.device_type == INGOT_DEVICE_CUDA);
  output.sizes.assign(description->shape, description->shape + description->ndim);
  output.bytes = bytes;
  return output.buffer.data();
} catch (const std::exception&) {
  return nullptr;  // The library reports it.
}

void Caller::call(std::vector<IngotStepRecord>* steps) {
  const auto record = [](void* records, const IngotStepRecord* step) {
    static_cast<std::vector<IngotStepRecord>*>(records)->push_back(*step);
  };
  call_.on_step = steps == nullptr ? nullptr : +record;
  call_.on_step_user = steps;
  context_.check(context_.api().call(context_.get(), &call_));
  if (is_on_gpu_) wait_for_gpu();
}

void Caller::reset_state() { context_.check(context_.api().state_reset(context_.get(), state_.get())); }

std::vector<NamedTensor> Caller::outputs() const {
  std::vector<NamedTensor> tensors;
  for (const Output& output : outputs_) {
    const Leaf& leaf = entry().outputs[tensors.size()];
    tensors.push_back({leaf.name, {leaf.dtype, output.sizes, Bytes(output.buffer.read(output.bytes))}});
  }
  return tensors;
}

}  // namespace ingot::cmd
