// The device seam for models that run on a GPU: in its primary context, and on the caller's stream.
#include <cstring>

#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

using rt::Context;
using rt::Model;
using rt::Report;

int attribute_of(const Gpu& gpu, CUdevice_attribute attribute) {
  int value = 0;
  gpu.driver.cuDeviceGetAttribute(&value, attribute, gpu.device);
  return value;
}

// A cubin runs on later GPUs of its own generation, and PTX on all later ones.
const Image* best_image(int architecture) {
  const Image* best = nullptr;
  for (const Image* image = module.images; image != module.images + module.image_count; ++image) {
    if (image->architecture > architecture) continue;
    const bool is_better = image->is_ptx ? best == nullptr
                                         : image->architecture / 10 == architecture / 10 &&
                                               (best == nullptr || image->architecture > best->architecture);
    if (is_better) best = image;
  }
  return best;
}

bool load_kernels(Gpu& gpu, Report& report) {
  const int architecture = 10 * attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute_of(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const Image* image = best_image(architecture);
  if (image == nullptr) {
    return report.fail(INGOT_UNSUITABLE_HARDWARE,
                       "this library has no code for an sm_%d GPU; compile it with --cuda-arch %d",
                       architecture, architecture);
  }
  gpu.overlaps_launches = image->architecture >= 90;
  gpu.has_warp_groups = image->architecture == 90 && !image->is_ptx;
  gpu.multiplies_float8 = architecture >= 89;
  gpu.multiprocessors = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.shared_bytes = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  gpu.cache_bytes = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  gpu.kernels = rt::allocate_zeroed<CUfunction>(module.kernel_count);
  gpu.parts = rt::allocate_zeroed<CUmodule>(module.part_count);
  if (gpu.kernels == nullptr || gpu.parts == nullptr)
    return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");

  const Driver& driver = gpu.driver;
  const char* what = "load the model's kernels, which need a driver as new as the NVRTC that compiled them";
  for (int part = 0; part < module.part_count; ++part) {
    if (!driver.check(driver.cuModuleLoadData(&gpu.parts[part], image->parts[part]), what, report))
      return false;
  }
  const int most_shared = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  for (int index = 0; index < module.kernel_count; ++index) {
    CUfunction& kernel = gpu.kernels[index];
    const auto [name, part] = module.kernels[index];
    if (!driver.check(driver.cuModuleGetFunction(&kernel, gpu.parts[part], name), what, report)) return false;
    int fixed = 0;
    driver.cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel);
    driver.cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most_shared - fixed);
  }
  return true;
}

bool upload_weights(Model& model, Gpu& gpu, Report& report) {
  if (model.weights_bytes == 0 || ingot_program.external_weights != nullptr) return true;
  const Driver& driver = gpu.driver;
  const char* what = "upload the weights";
  if (!driver.check(driver.cuMemAlloc(&gpu.weights, model.weights_bytes), what, report) ||
      !driver.check(
          driver.cuMemcpyAsync(gpu.weights, address_of(model.weights), model.weights_bytes, gpu.own_stream),
          what, report)) {
    return false;
  }
  model.weights = pointer_to(gpu.weights);
  return driver.check(driver.cuStreamSynchronize(gpu.own_stream), what, report);
}

void close_model(Model& model) {
  Gpu& gpu = gpu_of(model);
  if (gpu.primary != nullptr) {
    {
      const Current current(gpu);
      release_all_host_graphs(model);
      if (gpu.blas != nullptr) close_blas(gpu);
      if (gpu.own_stream != nullptr) gpu.driver.cuStreamDestroy(gpu.own_stream);
      if (gpu.zero_page != 0) gpu.driver.cuMemRelease(gpu.zero_page);
      if (gpu.weights != 0) gpu.driver.cuMemFree(gpu.weights);
      for (int part = 0; gpu.parts != nullptr && part < module.part_count; ++part) {
        if (gpu.parts[part] != nullptr) gpu.driver.cuModuleUnload(gpu.parts[part]);
      }
    }
    gpu.driver.cuDevicePrimaryCtxRelease(gpu.device);
  }
  free(static_cast<void*>(gpu.kernels));
  free(static_cast<void*>(gpu.parts));
  free(std::exchange(model.device_data, nullptr));
}

bool set_up(Model& model, Gpu& gpu, Report& report) {
  const Driver& driver = gpu.driver;
  if (!gpu.driver.open(report) ||
      !driver.check(driver.cuDeviceGet(&gpu.device, model.options.device_id), "find the device", report) ||
      !driver.check(driver.cuDevicePrimaryCtxRetain(&gpu.primary, gpu.device), "open the device", report)) {
    return false;
  }
  gpu.has_memory_pool = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  const Current current(gpu);
  return driver.check(driver.cuStreamCreate(&gpu.own_stream, CU_STREAM_NON_BLOCKING), "open the device",
                      report) &&
         (open_blas == nullptr || open_blas(gpu, report)) && load_kernels(gpu, report) &&
         upload_weights(model, gpu, report) && open_pages(model, report);
}

bool open_model(Model& model, Report& report) {
  model.device_data = rt::create_zeroed<Gpu>();
  if (model.device_data == nullptr) return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  if (!set_up(model, gpu_of(model), report)) {
    close_model(model);
    return false;
  }
  model.own_stream = gpu_of(model).own_stream;
  return true;
}

// From the device's pool, because cuMemFree waits for every stream of the process.
void* allocate(const Model& model, i64 bytes) {
  const Gpu& gpu = gpu_of(model);
  const Driver& driver = gpu.driver;
  const Current current(gpu);
  constexpr i64 widest_access = 16;
  CUdeviceptr address = 0;
  const i64 rounded = (bytes + widest_access - 1) / widest_access * widest_access;
  if (!gpu.has_memory_pool)
    return driver.cuMemAlloc(&address, rounded) == CUDA_SUCCESS ? pointer_to(address) : nullptr;
  if (driver.cuMemAllocAsync(&address, rounded, gpu.own_stream) != CUDA_SUCCESS) return nullptr;
  driver.cuStreamSynchronize(gpu.own_stream);
  return pointer_to(address);
}

void release(const Model& model, void* memory, i64 /*bytes*/) {
  const Gpu& gpu = gpu_of(model);
  const Current current(gpu);
  if (gpu.has_memory_pool) {
    gpu.driver.cuMemFreeAsync(address_of(memory), gpu.own_stream);
    gpu.driver.cuStreamSynchronize(gpu.own_stream);  // Only now does the pool give it back.
  } else {
    gpu.driver.cuMemFree(address_of(memory));
  }
}

bool is_on_device(const Driver& driver, const void* pointer) {
  u32 type = 0;
  driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(pointer));
  return type == CU_MEMORYTYPE_DEVICE;
}

bool copy_anywhere(Context& context, void* to, const void* from, i64 bytes) {
  Session& session = session_of(&context);
  const Driver& driver = session.driver();
  const bool involves_host = !is_on_device(driver, to) || !is_on_device(driver, from);
  if (involves_host && session.is_caller_capturing())
    return context.report.fail(INGOT_REFUSED, "a stream cannot capture a copy to or from the host");
  return flush(session) &&
         session.check(driver.cuMemcpyAsync(address_of(to), address_of(from), bytes, session.stream),
                       "copy a tensor") &&
         (!involves_host || synchronize(context));
}

bool store_words(Context& context, i64* to, const i64* from, i64 count) {
  for (i64 first = 0; first < count; first += Words::most) {
    Words words{to + first, count - first < Words::most ? count - first : Words::most, {}};
    memcpy(words.values, from + first, words.count * sizeof(i64));
    if (!launch(&context, {store_kernel, Words::most, 1}, &words, sizeof words)) return false;
  }
  return true;
}

bool copy_strided(Context& context, const rt::StridedCopy& plan) {
  if (plan.rank >= Copy::max_rank) {
    return context.report.fail(INGOT_REFUSED, "an input is strided in %d dimensions; make it contiguous",
                               plan.rank);
  }
  // An element that is not aligned moves in vectors, along one more axis.
  const int vector = 1 << __builtin_ctzl(address_of(plan.to) | address_of(plan.from) | plan.element_bytes);
  Copy copy{.to = plan.to, .from = plan.from, .count = 1, .vector_bytes = vector, .rank = plan.rank + 1};
  for (int axis = 0; axis < copy.rank; ++axis) {
    const bool is_vector = axis == plan.rank;
    copy.sizes[axis] = is_vector ? plan.element_bytes / vector : plan.sizes[axis];
    copy.to_strides[axis] = is_vector ? vector : plan.to_strides[axis];
    copy.from_strides[axis] = is_vector ? vector : plan.from_strides[axis];
    copy.count *= copy.sizes[axis];
  }
  if (vector == plan.element_bytes) --copy.rank;
  return enqueue_copy(session_of(&context), copy);
}

}  // namespace

constinit const rt::Device device{.type = INGOT_DEVICE_CUDA,
                                  .tensor_alignment = 16,
                                  .open_model = open_model,
                                  .close_model = close_model,
                                  .open_context = open_context,
                                  .close_context = close_context,
                                  .open_state = open_state,
                                  .close_state = close_state,
                                  .enter = enter,
                                  .leave = leave,
                                  .submit = [](Context& context) { return flush(session_of(&context)); },
                                  .synchronize = synchronize,
                                  .use_state = use_state,
                                  .wait = wait,
                                  .retire = retire,
                                  .sparse_states = &paged_states,
                                  .allocate = allocate,
                                  .release = release,
                                  .copy = copy_anywhere,
                                  .copy_strided = copy_strided,
                                  .store_words = store_words};

}  // namespace ingot::cuda
