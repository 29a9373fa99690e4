// Creates a model: finds its weights and chooses its code and thread count.
#include <sys/mman.h>

#include <cstring>

#include "runtime/machine/machine.h"
#include "runtime/objects.h"
#include "runtime/threads/processors.h"

// Patched after linking, and volatile so that no compiler folds the zeros.
extern "C" {
__attribute__((section(".ingot.weights_location"), visibility("hidden"),
               used)) extern const volatile ingot::rt::WeightsLocation ingot_weights{0, 0};
}

namespace ingot::rt {
namespace {

constexpr int best_cpu_level = 4;

bool read_level_cap(IngotModelOptions& options, Report& report) {
  if (options.max_cpu_level != 0) return true;
  const char* text = getenv("INGOT_MAX_CPU_LEVEL");
  options.max_cpu_level = best_cpu_level;
  if (text == nullptr || text[0] == '\0') return true;
  if (text[0] < '1' || text[0] > '9' || text[1] != '\0') {
    return report.fail(INGOT_REFUSED, "INGOT_MAX_CPU_LEVEL is '%s' but must be a level such as 3 or 4", text);
  }
  options.max_cpu_level = text[0] - '0';
  return true;
}

bool resolve_options(IngotModelOptions& options, Report& report) {
  if (options.threads < 0 || options.threads > ThreadPool::max_threads) {
    return report.fail(INGOT_REFUSED, "threads is %d but must be from 1 to %d, or 0 for the default",
                       options.threads, ThreadPool::max_threads);
  }
  if ((options.allocate == nullptr) != (options.release == nullptr)) {
    return report.fail(INGOT_REFUSED, "an allocator needs both allocate and release");
  }
  if (options.reserved != 0) return report.fail(INGOT_REFUSED, "IngotModelOptions.reserved must be 0");
  if (options.threads == 0) {
    const int cpus = default_thread_count();
    options.threads = cpus < ThreadPool::max_threads ? cpus : ThreadPool::max_threads;
  }
  return read_level_cap(options, report);
}

bool choose_code(Model& model, Report& report) {
  const Features supported = processor_features();
  const Features usable = supported & features_up_to_level(model.options.max_cpu_level);
  model.features = usable;
  for (int index = 0; index < all_entry_count(); ++index) {
    const Entry& entry = ingot_program.entries[index];
    const Variant* variant = entry.variants;
    const Variant* last = entry.variants + entry.variant_count - 1;
    while (variant != last && !includes(usable, variant->needs)) ++variant;
    if (!includes(usable, variant->needs)) {
      return report.fail(INGOT_UNSUITABLE_HARDWARE, "this library needs %s, which %s", variant->name,
                         !includes(supported, variant->needs) ? "this processor lacks"
                                                              : "is above the cap on the CPU level");
    }
    model.runs[index] = variant->run;
    model.target = variant->name;
  }
  return true;
}

bool set_up(Model& model, const IngotModelOptions* options, Report& report) {
  if (!read_sized(options, &model.options, sizeof model.options, "IngotModelOptions", report) ||
      !resolve_options(model.options, report)) {
    return false;
  }
  model.runs = allocate_zeroed<RunFunction>(all_entry_count());
  if (model.runs == nullptr || !model.pool.open(model.options.threads)) {
    return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the weights are no part of the object that locates them.
  model.weights = reinterpret_cast<const char*>(reinterpret_cast<i64>(&ingot_weights) + ingot_weights.offset);
  model.weights_bytes = ingot_weights.size;
  // Makes what is not in the page cache yet arrive in huge pages. A refusal only costs speed.
  madvise(const_cast<char*>(model.weights), model.weights_bytes, MADV_HUGEPAGE);
  if (ingot_weights.is_sealed != 0 &&
      memcmp(model.weights + model.weights_bytes, weights_seal, sizeof weights_seal) != 0)
    return report.fail(INGOT_REFUSED,
                       "the end of the library is damaged or cut short; copy or compile it again");
  model.device = ingot_program.device != nullptr ? ingot_program.device : &host_device;
  return choose_code(model, report) && lay_out_state(model, report) && bind_operators(model, report) &&
         (model.device->open_model == nullptr || model.device->open_model(model, report)) &&
         load_external_weights(model, report);
}

}  // namespace

Model* create_model(const IngotModelOptions* options, Report& report) {
  auto* model = create_zeroed<Model>();
  if (model == nullptr) {
    report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
    return nullptr;
  }
  if (set_up(*model, options, report)) return model;
  destroy_model(model);
  return nullptr;
}

void destroy_model(Model* model) {
  if (model == nullptr) return;
  release(*model, model->own_weights, model->weights_bytes);
  if (model->device_data != nullptr) model->device->close_model(*model);
  model->pool.close();
  free(model->operators);
  free(static_cast<void*>(model->state_offsets));
  free(static_cast<void*>(model->runs));
  free(model);
}

void* allocate(const Model& model, i64 bytes) {
  const IngotModelOptions& options = model.options;
  if (options.allocate == nullptr) return model.device->allocate(model, bytes);
  return options.allocate(options.allocator_user, bytes, model.device->type == INGOT_DEVICE_CPU ? 64 : 256);
}

void release(const Model& model, void* memory, i64 bytes) {
  const IngotModelOptions& options = model.options;
  if (memory == nullptr) return;
  if (options.release == nullptr) {
    model.device->release(model, memory, bytes);
  } else {
    options.release(options.allocator_user, memory, bytes);
  }
}

}  // namespace ingot::rt
