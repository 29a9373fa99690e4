// The device seam for models that run on a GPU: in its primary context, and on the caller's stream.
#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

using rt::Context;
using rt::Model;
using rt::Report;

Gpu& gpu_of(const Model& model) { return *static_cast<Gpu*>(model.device_data); }

// NOLINTNEXTLINE(performance-no-int-to-ptr)
char* pointer_to(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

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
  gpu.multiprocessors = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.kernels = rt::allocate_zeroed<CUfunction>(module.kernel_count);
  gpu.parts = rt::allocate_zeroed<CUmodule>(module.part_count);
  if (gpu.kernels == nullptr || gpu.parts == nullptr)
    return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");

  const Driver& driver = gpu.driver;
  const char* what = "load the model's kernels";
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
  if (model.weights_bytes == 0) return true;
  const Driver& driver = gpu.driver;
  const char* what = "upload the weights";
  if (!driver.check(driver.cuMemAlloc(&gpu.weights, model.weights_bytes), what, report) ||
      !driver.check(driver.cuMemcpyAsync(gpu.weights, address_of(model.weights), model.weights_bytes,
                                         CU_STREAM_PER_THREAD),
                    what, report)) {
    return false;
  }
  model.weights = pointer_to(gpu.weights);
  return driver.check(driver.cuStreamSynchronize(CU_STREAM_PER_THREAD), what, report);
}

void close_model(Model& model) {
  Gpu& gpu = gpu_of(model);
  if (gpu.primary != nullptr) {
    {
      const Current current(gpu);
      if (gpu.weights != 0) gpu.driver.cuMemFree(gpu.weights);
      for (int part = 0; gpu.parts != nullptr && part < module.part_count; ++part) {
        if (gpu.parts[part] != nullptr) gpu.driver.cuModuleUnload(gpu.parts[part]);
      }
    }
    gpu.driver.cuDevicePrimaryCtxRelease(gpu.device);
  }
  free(static_cast<void*>(gpu.kernels));
  free(static_cast<void*>(gpu.parts));
  free(&gpu);
}

bool set_up(Model& model, Gpu& gpu, Report& report) {
  const Driver& driver = gpu.driver;
  if (!gpu.driver.open(report) ||
      !driver.check(driver.cuDeviceGet(&gpu.device, model.options.device_id), "find the device", report) ||
      !driver.check(driver.cuDevicePrimaryCtxRetain(&gpu.primary, gpu.device), "open the device", report)) {
    return false;
  }
  const Current current(gpu);
  return load_kernels(gpu, report) && upload_weights(model, gpu, report);
}

bool open_model(Model& model, Report& report) {
  model.device_data = rt::create_zeroed<Gpu>();
  if (model.device_data == nullptr) return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  if (set_up(model, gpu_of(model), report)) return true;
  close_model(model);
  return false;
}

void close_context(Context& context) {
  Session& session = session_of(&context);
  const Driver& driver = session.driver();
  const Current current(*session.gpu);
  driver.cuCtxSynchronize();
  destroy_graphs(session);
  if (session.close_blas != nullptr) session.close_blas(session);
  if (session.capture_stream != nullptr) driver.cuStreamDestroy(session.capture_stream);
  if (session.signals != nullptr) driver.cuMemFree(address_of(session.signals));
  if (session.mailbox != nullptr) driver.cuMemFreeHost(session.mailbox);
  session.~Session();
  free(&session);
}

bool set_up(Session& session) {
  const Driver& driver = session.driver();
  const Current current(*session.gpu);
  const char* what = "create a context";
  CUdeviceptr address = 0;
  if (!session.check(driver.cuMemAlloc(&address, sizeof(Signals)), what)) return false;
  session.signals = reinterpret_cast<Signals*>(pointer_to(address));
  if (!session.check(driver.cuMemAllocHost(reinterpret_cast<void**>(&session.mailbox), sizeof(Mailbox)),
                     what))
    return false;
  *session.mailbox = {};
  return session.check(driver.cuStreamCreate(&session.capture_stream, CU_STREAM_NON_BLOCKING), what) &&
         session.check(driver.cuMemsetD8Async(address, 0, sizeof(Signals), session.capture_stream), what) &&
         session.check(driver.cuStreamSynchronize(session.capture_stream), what);
}

bool open_context(Context& context) {
  auto* session = rt::create_zeroed<Session>();
  if (session == nullptr) return context.report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a context");
  context.device_data = session;
  session->context = &context;
  session->gpu = &gpu_of(*context.model);
  if (set_up(*session)) return true;
  close_context(context);
  return false;
}

void restore_callers_context(const Session& session) {
  CUcontext popped = nullptr;
  if (session.has_pushed_context) session.driver().cuCtxPopCurrent(&popped);
}

void leave(Context& context) {
  Session& session = session_of(&context);
  if (context.report.status() == INGOT_OK) {
    flush(session, context.defers_checks ? Verdict::deferred : Verdict::awaited);
  } else {
    discard_queue(session);
  }
  restore_callers_context(session);
}

bool enter(Context& context) {
  Session& session = session_of(&context);
  const Driver& driver = session.driver();
  CUcontext current = nullptr;
  driver.cuCtxGetCurrent(&current);
  session.has_pushed_context = current != session.gpu->primary;
  if (session.has_pushed_context &&
      !session.check(driver.cuCtxPushCurrent(session.gpu->primary), "use the device"))
    return false;

  auto* stream = static_cast<CUstream>(context.stream);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream != nullptr) driver.cuStreamIsCapturing(stream, &capture);
  session.is_caller_capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  // Work on the last stream may still use the workspace, and that stream may be gone.
  if (session.has_stream && stream != session.stream && !session.is_caller_capturing)
    driver.cuCtxSynchronize();
  session.stream = stream;
  session.has_stream = true;
  if (!session.owes_verdict || deliver_owed_verdict(session)) return true;
  restore_callers_context(session);
  return false;
}

bool synchronize(Context& context) {
  Session& session = session_of(&context);
  const Current current(*session.gpu);
  if (context.report.status() != INGOT_OK) discard_queue(session);
  const bool is_flushed = flush(session);
  return session.check(session.driver().cuCtxSynchronize(), "run the model") && is_flushed;
}

void* allocate(const Model& model, i64 bytes) {
  const Gpu& gpu = gpu_of(model);
  const Current current(gpu);
  constexpr i64 widest_access = 16;
  CUdeviceptr address = 0;
  const i64 rounded = (bytes + widest_access - 1) / widest_access * widest_access;
  return gpu.driver.cuMemAlloc(&address, rounded) == CUDA_SUCCESS ? pointer_to(address) : nullptr;
}

void release(const Model& model, void* memory, i64 /*bytes*/) {
  const Gpu& gpu = gpu_of(model);
  const Current current(gpu);
  gpu.driver.cuMemFree(address_of(memory));
}

bool is_on_device(const Driver& driver, const void* pointer) {
  u32 type = 0;
  driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(pointer));
  return type == CU_MEMORYTYPE_DEVICE;
}

bool copy_anywhere(Context& context, void* to, const void* from, i64 bytes) {
  Session& session = session_of(&context);
  const Driver& driver = session.driver();
  const char* what = "copy a tensor";
  return flush(session) &&
         session.check(driver.cuMemcpyAsync(address_of(to), address_of(from), bytes, session.stream), what) &&
         ((is_on_device(driver, to) && is_on_device(driver, from)) ||
          session.check(driver.cuStreamSynchronize(session.stream), what));
}

bool copy_strided(Context& context, const rt::StridedCopy& plan) {
  if (plan.rank >= Copy::max_rank) {
    return context.report.fail(INGOT_REFUSED, "an input is strided in %d dimensions; make it contiguous",
                               plan.rank);
  }
  // An element that is not aligned moves in pieces, along one more axis.
  const int piece = 1 << __builtin_ctzl(address_of(plan.to) | address_of(plan.from) | plan.element_bytes);
  Copy copy{.to = plan.to, .from = plan.from, .count = 1, .piece_bytes = piece, .rank = plan.rank + 1};
  for (int axis = 0; axis < copy.rank; ++axis) {
    const bool is_piece = axis == plan.rank;
    copy.sizes[axis] = is_piece ? plan.element_bytes / piece : plan.sizes[axis];
    copy.to_strides[axis] = is_piece ? piece : plan.to_strides[axis];
    copy.from_strides[axis] = is_piece ? piece : plan.from_strides[axis];
    copy.count *= copy.sizes[axis];
  }
  if (piece == plan.element_bytes) --copy.rank;
  return enqueue_copy(session_of(&context), copy);
}

}  // namespace

constinit const rt::Device device{.type = INGOT_DEVICE_CUDA,
                                  .tensor_alignment = 16,
                                  .open_model = open_model,
                                  .close_model = close_model,
                                  .open_context = open_context,
                                  .close_context = close_context,
                                  .enter = enter,
                                  .leave = leave,
                                  .synchronize = synchronize,
                                  .allocate = allocate,
                                  .release = release,
                                  .copy = copy_anywhere,
                                  .copy_strided = copy_strided};

}  // namespace ingot::cuda
