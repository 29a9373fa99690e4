// External weights: checks what the host gives, and runs the program that puts it in the kernels' form.
#include <cstring>

#include "runtime/objects.h"
#include "runtime/safetensors.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

struct Given {
  const IngotWeight* weights;
  size_t count;
};

const Entry& preparing_entry() { return ingot_program.entries[ingot_program.entry_count]; }

bool are_equal(const IngotTensor& first, const IngotTensor& second) {
  const i64 bytes = dense_bytes(first);
  return bytes == 0 || address_of(first) == address_of(second) ||
         memcmp(address_of(first), address_of(second), bytes) == 0;
}

// An input of the preparation that has no tensor yet has no lanes.
bool is_found(const IngotTensor& input) { return input.dtype.lanes != 0; }

bool take_weight(const WeightName& wanted, const IngotTensor& tensor, IngotTensor& input, Report& report) {
  const Leaf& leaf = preparing_entry().inputs[wanted.input];
  if (!check_tensor(tensor, leaf.type, leaf.rank, "weight", wanted.name, report) ||
      !check_device(tensor, {INGOT_DEVICE_CPU, 0}, "weight", wanted.name, report) ||
      !check_buffer(tensor, wanted.sizes, "weight", wanted.name, report)) {
    return false;
  }
  if (is_found(input) && !are_equal(input, tensor)) {
    return report.fail(INGOT_REFUSED, "weight %s was tied to %s at export, but is given another value",
                       wanted.name, leaf.name);
  }
  input = tensor;
  return true;
}

bool is_expected(const char* name) {
  // What `get_extra_state` adds to a state dict is no part of an exported program.
  const char* dot = strrchr(name, '.');
  if (strcmp(dot == nullptr ? name : dot + 1, "_extra_state") == 0) return true;
  const ExternalWeights& external = *ingot_program.external_weights;
  const auto compare = [](const void* key, const void* row) {
    return strcmp(static_cast<const char*>(key), *static_cast<const char* const*>(row));
  };
  return external.state_dict_count > 0 &&
         bsearch(name, static_cast<const void*>(external.state_dict), external.state_dict_count,
                 sizeof(char*), compare) != nullptr;
}

// Adds to a refusal the first few names that `name_at` gives. It gives null for those to pass over.
template <class NameAt>
void list_names(const char* opening, size_t count, NameAt name_at, const char* closing, Report& report) {
  constexpr size_t most_listed = 5;
  size_t listed = 0;
  for (size_t index = 0; index < count; ++index) {
    const char* name = name_at(index);
    if (name == nullptr) continue;
    if (listed == 0 && report.status() != INGOT_OK) report.append(", and ");
    report.fail(INGOT_REFUSED, "the weights ");
    if (listed < most_listed) report.append("%s%s", listed == 0 ? opening : ", ", name);
    ++listed;
  }
  if (listed > most_listed) report.append(" and %zu more", listed - most_listed);
  if (listed > 0) report.append("%s", closing);
}

// As strict as `load_state_dict`: an entry too many means that the weights are another model's.
bool check_names(Given given, const IngotTensor* inputs, Report& report) {
  const Entry& entry = preparing_entry();
  const auto missing = [&](size_t index) {
    return is_found(inputs[index]) ? nullptr : entry.inputs[index].name;
  };
  const auto unexpected = [&](size_t index) {
    const char* name = given.weights[index].name;
    return name == nullptr || is_expected(name) ? nullptr : name;
  };
  list_names("lack ", entry.input_count, missing, "", report);
  list_names(
      "have ", given.count, unexpected,
      ", which the exported module's state dict did not: export the module that they belong to, or leave "
      "those entries out",
      report);
  return report.status() == INGOT_OK;
}

bool find_inputs(Given given, IngotTensor* inputs, Report& report) {
  const ExternalWeights& external = *ingot_program.external_weights;
  for (const WeightName* wanted = external.names; wanted != external.names + external.name_count; ++wanted) {
    for (const IngotWeight* weight = given.weights; weight != given.weights + given.count; ++weight) {
      if (weight->name == nullptr || strcmp(weight->name, wanted->name) != 0) continue;
      if (!take_weight(*wanted, weight->tensor, inputs[wanted->input], report)) return false;
    }
  }
  return check_names(given, inputs, report);
}

bool upload(Context& context, void* to, const void* from, i64 bytes) {
  return bytes == 0 ||
         on_device(context, [&] { context.model->device->copy(context, to, from, bytes); }) == INGOT_OK;
}

// The preparation's inputs, where a device with memory of its own reads them.
class Uploads {
 public:
  explicit Uploads(const Model& model) : model_(model) {}
  Uploads(const Uploads&) = delete;
  Uploads& operator=(const Uploads&) = delete;
  ~Uploads() { release(model_, memory_, bytes_); }

  bool move_to_device(Context& context, IngotTensor* inputs) {
    if (model_.device->type == INGOT_DEVICE_CPU) return true;
    const IngotTensor* end = inputs + preparing_entry().input_count;
    for (const IngotTensor* input = inputs; input != end; ++input) bytes_ += room_for(*input);
    memory_ = static_cast<char*>(allocate(model_, bytes_));
    if (memory_ == nullptr)
      return context.report.fail(INGOT_OUT_OF_MEMORY, "cannot allocate %ld bytes for them as they are given",
                                 bytes_);
    char* place = memory_;
    for (IngotTensor* input = inputs; input != end; place += room_for(*input++)) {
      if (!upload(context, place, address_of(*input), dense_bytes(*input))) return false;
      input->data = place;
      input->byte_offset = 0;
      input->device = {model_.device->type, model_.options.device_id};
    }
    return true;
  }

 private:
  static i64 room_for(const IngotTensor& input) { return (dense_bytes(input) + 255) / 256 * 256; }

  const Model& model_;
  char* memory_ = nullptr;
  i64 bytes_ = 1;  // Never 0, for the allocator.
};

bool call_preparation(Context& context, const IngotTensor* inputs) {
  context.is_preparing = true;
  IngotCall call{.size = sizeof call,
                 .entry = ingot_program.entry_count,
                 .input_count = preparing_entry().input_count,
                 .inputs = inputs};
  call.allocate_output = [](void* weights, i32 index, const IngotTensor* /*description*/,
                            size_t /*bytes*/) -> void* {
    return static_cast<char*>(weights) + ingot_program.external_weights->output_offsets[index];
  };
  call.allocate_output_user = context.model->own_weights;
  const auto wait = context.model->device->wait;
  return run_call(context, &call) == INGOT_OK && (wait == nullptr || wait(context));
}

// The model's weights become what is prepared, followed by what the library holds.
bool run_preparation(Model& model, IngotTensor* inputs, Report& report) {
  const char* held = model.weights;
  const i64 held_bytes = model.weights_bytes;
  const i64 prepared_bytes = ingot_program.external_weights->prepared_bytes;
  model.weights_bytes = prepared_bytes + held_bytes + 1;  // Never 0, for the allocator.
  model.weights = model.own_weights = static_cast<char*>(allocate(model, model.weights_bytes));
  if (model.own_weights == nullptr)
    return report.fail(INGOT_OUT_OF_MEMORY, "cannot allocate %ld bytes of weights", model.weights_bytes);

  Uploads uploads(model);  // It outlives the context, whose end waits for the device.
  Context* context = create_context(model, nullptr, report);
  if (context == nullptr) return false;
  context->stream = model.own_stream;
  const bool is_prepared = upload(*context, model.own_weights + prepared_bytes, held, held_bytes) &&
                           uploads.move_to_device(*context, inputs) && call_preparation(*context, inputs);
  if (!is_prepared)
    report.fail(context->report.status(), "cannot prepare the weights: %s", context->report.text());
  destroy_context(context);
  return is_prepared;
}

bool prepare_from(Model& model, Given given, Report& report) {
  auto* inputs = allocate_zeroed<IngotTensor>(preparing_entry().input_count);
  if (inputs == nullptr) return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  const bool is_prepared = find_inputs(given, inputs, report) && run_preparation(model, inputs, report);
  free(inputs);
  return is_prepared;
}

}  // namespace

bool load_external_weights(Model& model, Report& report) {
  const IngotModelOptions& options = model.options;
  if (ingot_program.external_weights == nullptr) {
    return (options.weights_path == nullptr && options.weights == nullptr) ||
           report.fail(INGOT_REFUSED,
                       "this library holds its weights: to give others, compile it with --weights external");
  }
  if (options.weights_path == nullptr) {
    if (options.weights == nullptr && preparing_entry().input_count > 0) {
      return report.fail(INGOT_REFUSED,
                         "this library was compiled with --weights external, and is given no weights");
    }
    return prepare_from(model, {options.weights, options.weights == nullptr ? 0 : options.weight_count},
                        report);
  }
  if (options.weights != nullptr)
    return report.fail(INGOT_REFUSED, "give either weights_path or weights, not both");
  SafetensorsFile file;
  return file.open(options.weights_path, report) &&
         prepare_from(model, {file.tensors(), file.count()}, report);
}

}  // namespace ingot::rt
