// Matrix products through cuBLASLt 12 or 13.
#include <cublasLt.h>

#include "runtime/cuda/find_library.h"
#include "runtime/cuda/session.h"

// Descriptors are the library's to allocate, since their sizes differ between its versions.
// clang-format off
#define INGOT_BLAS_FUNCTIONS(f)                                                                              \
  f(cublasLtCreate) f(cublasLtGetStatusString) f(cublasLtMatmul)                                             \
  f(cublasLtMatmulDescCreate) f(cublasLtMatmulDescDestroy) f(cublasLtMatmulDescSetAttribute)                 \
  f(cublasLtMatrixLayoutCreate) f(cublasLtMatrixLayoutDestroy) f(cublasLtMatrixLayoutSetAttribute)           \
  f(cublasLtMatmulPreferenceCreate) f(cublasLtMatmulPreferenceDestroy)                                       \
  f(cublasLtMatmulPreferenceSetAttribute) f(cublasLtMatmulAlgoGetHeuristic)
// clang-format on

namespace ingot::cuda {

struct Blas {
  INGOT_BLAS_FUNCTIONS(INGOT_DECLARE_FUNCTION)
  cublasLtHandle_t handle;

  bool check(cublasStatus_t status, rt::Report& report) const {
    return status == CUBLAS_STATUS_SUCCESS ||
           report.fail(status == CUBLAS_STATUS_ALLOC_FAILED ? INGOT_OUT_OF_MEMORY : INGOT_DEVICE_ERROR,
                       "cuBLASLt cannot multiply: %s", cublasLtGetStatusString(status));
  }
};

// cuBLAS is column-major, so it computes the transposed product: its A is the right operand.
struct Plan {
  u64 digest;         // Of the key.
  MatrixProduct key;  // With alignments in place of addresses.
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t right, left, result;
  cublasLtMatmulAlgo_t algorithm;
  size_t workspace_bytes;
};

struct Plans : List<Plan> {};

namespace {

constexpr size_t most_workspace_bytes = 32 << 20;  // What NVIDIA advises for Hopper.
constexpr i64 most_plans = 512;
// Kernels put the batch on an axis of the grid that ends at 65,535. A multiple of 256 keeps the alignments.
constexpr i64 largest_batch = 65'280;

// The words of a command.
struct Job {
  MatrixProduct product;
  void* workspace;
};

void destroy(const Blas& blas, const Plan& plan) {
  if (plan.operation != nullptr) blas.cublasLtMatmulDescDestroy(plan.operation);
  for (cublasLtMatrixLayout_t layout : {plan.right, plan.left, plan.result}) {
    if (layout != nullptr) blas.cublasLtMatrixLayoutDestroy(layout);
  }
}

void clear(const Blas& blas, Plans& plans) {
  for (const Plan& plan : plans) destroy(blas, plan);
  plans.clear();
}

struct Element {
  cudaDataType type;
  int bytes;
};

Element element_of(i64 type) {
  switch (static_cast<DType>(type)) {
    case DType::f16: return {CUDA_R_16F, 2};
    case DType::bf16: return {CUDA_R_16BF, 2};
    case DType::f8e4m3: return {CUDA_R_8F_E4M3, 1};
    case DType::i8: return {CUDA_R_8I, 1};
    case DType::i32: return {CUDA_R_32I, 4};
    case DType::f32: return {CUDA_R_32F, 4};
    default: return {CUDA_R_64F, 8};
  }
}

struct Arithmetic {
  cublasComputeType_t compute;
  cudaDataType scale;
  u64 one;  // In its first bytes, of the type `scale`.
};

Arithmetic arithmetic_of(cudaDataType operands) {
  if (operands == CUDA_R_64F) return {CUBLAS_COMPUTE_64F, CUDA_R_64F, __builtin_bit_cast(u64, 1.0)};
  if (operands == CUDA_R_8I) return {CUBLAS_COMPUTE_32I, CUDA_R_32I, 1};
  const bool is_tf32 = operands == CUDA_R_32F && module.allows_tf32;
  return {is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F,
          __builtin_bit_cast(u32, 1.0F)};
}

u32 alignment_of(const void* address, i64 stride_bytes = 0) {
  return 1U << __builtin_ctzl(address_of(address) | stride_bytes | 256);
}

// Describes matrices of `rows` x `columns`, and says how to get their transposes from what is stored.
cublasOperation_t describe(const Blas& blas, const MatrixProduct& product, const Matrices& matrices, i64 rows,
                           i64 columns, i64 type, cublasLtMatrixLayout_t& layout) {
  const bool is_row_major =
      columns == 1 || (matrices.column_stride == 1 && (rows == 1 || matrices.row_stride >= columns));
  const i64 length = is_row_major ? columns : rows;
  const i64 lines = is_row_major ? rows : columns;
  const i64 pitch = lines == 1 ? length : (is_row_major ? matrices.row_stride : matrices.column_stride);
  blas.cublasLtMatrixLayoutCreate(&layout, element_of(type).type, length, lines, pitch);
  if (layout != nullptr && product.batch > 1) {
    const auto batch = static_cast<i32>(product.batch);
    blas.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch);
    blas.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                          &matrices.batch_stride, sizeof(i64));
  }
  return is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
}

bool make_plan(const Blas& blas, const MatrixProduct& product, Plan& plan, rt::Report& report) {
  const Element element = element_of(product.type);
  const Arithmetic arithmetic = arithmetic_of(element.type);
  if (!blas.check(blas.cublasLtMatmulDescCreate(&plan.operation, arithmetic.compute, arithmetic.scale),
                  report))
    return false;
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    blas.cublasLtMatmulDescSetAttribute(plan.operation, attribute, static_cast<const void*>(&value),
                                        sizeof value);
  };
  const Matrices result{product.result, product.rows * product.columns, product.columns, 1};
  set(CUBLASLT_MATMUL_DESC_TRANSA,
      describe(blas, product, product.right, product.depth, product.columns, product.type, plan.right));
  set(CUBLASLT_MATMUL_DESC_TRANSB,
      describe(blas, product, product.left, product.rows, product.depth, product.type, plan.left));
  describe(blas, product, result, product.rows, product.columns, product.result_type, plan.result);
  if (product.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  }

  cublasLtMatmulPreference_t preference = nullptr;
  if (!blas.check(blas.cublasLtMatmulPreferenceCreate(&preference), report)) return false;
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    blas.cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value);
  };
  const auto alignment = [&](const Matrices& matrices) {
    return alignment_of(matrices.data, product.batch > 1 ? matrices.batch_stride * element.bytes : 0);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace_bytes);
  // Partial sums keep the compute type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, u32{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(product.right));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(product.left));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
         alignment({product.residual == nullptr ? product.result : product.residual, result.batch_stride}));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(result));

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      blas.cublasLtMatmulAlgoGetHeuristic(blas.handle, plan.operation, plan.right, plan.left, plan.result,
                                          plan.result, preference, 1, &best, &found);
  blas.cublasLtMatmulPreferenceDestroy(preference);
  plan.algorithm = best.algo;
  plan.workspace_bytes = best.workspaceSize;
  return blas.check(status, report) && blas.check(found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status, report);
}

MatrixProduct key_of(MatrixProduct product) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto generalise = [](const void* address) {
    return address == nullptr ? nullptr : reinterpret_cast<void*>(alignment_of(address));
  };
  product.left.data = generalise(product.left.data);
  product.right.data = generalise(product.right.data);
  product.bias = generalise(product.bias);
  product.residual = generalise(product.residual);
  product.result = generalise(product.result);
  return product;
}

const Plan* plan_for(Session& session, const MatrixProduct& product) {
  if (session.plans == nullptr) session.plans = rt::create_zeroed<Plans>();
  if (session.plans == nullptr) {
    session.lacks_memory();
    return nullptr;
  }
  Plans& plans = *session.plans;
  const MatrixProduct key = key_of(product);
  const u64 digest = mixed(mixed(mixed(key.batch, key.rows), key.columns), key.depth);
  for (const Plan& plan : plans) {
    if (plan.digest == digest && memcmp(&plan.key, &key, sizeof key) == 0) return &plan;
  }
  const Blas& blas = *session.gpu->blas;
  if (plans.size() == most_plans) clear(blas, plans);
  Plan plan{.digest = digest, .key = key};
  if (make_plan(blas, product, plan, session.context->report) &&
      (plans.append(plan) || session.lacks_memory()))
    return plans.end() - 1;
  destroy(blas, plan);
  return nullptr;
}

bool multiply(Session& session, const u64* words, CUstream stream) {
  Job job;
  memcpy(&job, words, sizeof job);
  const MatrixProduct& product = job.product;
  const Blas& blas = *session.gpu->blas;
  const Plan* plan = plan_for(session, product);
  if (plan == nullptr) return false;
  if (product.bias != nullptr) {
    blas.cublasLtMatmulDescSetAttribute(plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                        static_cast<const void*>(&product.bias), sizeof product.bias);
  }
  const u64 one = arithmetic_of(element_of(product.type).type).one, zero = 0;
  const bool has_residual = product.residual != nullptr;
  return blas.check(
      blas.cublasLtMatmul(blas.handle, plan->operation, &one, product.right.data, plan->right,
                          product.left.data, plan->left, has_residual ? &one : &zero,
                          has_residual ? product.residual : product.result, plan->result, product.result,
                          plan->result, &plan->algorithm, job.workspace, plan->workspace_bytes, stream),
      session.context->report);
}

// Whether the address is the same from call to call.
bool is_ours(const rt::Context& context, const void* pointer) {
  const auto is_within = [pointer](const char* data, i64 bytes) {
    return address_of(pointer) - address_of(data) < static_cast<u64>(bytes);
  };
  for (int index = 0; index < context.block_count; ++index) {
    const rt::Allocation& block = context.workspace.blocks[index];
    if (is_within(block.data, block.capacity)) return true;
  }
  return pointer == nullptr || is_within(context.weights, context.model->weights_bytes);
}

// An empty sum leaves the bias, or zeros.
bool fill_without_depth(Session& session, const MatrixProduct& product) {
  const int bytes = element_of(product.result_type).bytes;
  const bool has_bias = product.bias != nullptr;
  const i64 rows = product.batch * product.rows;
  return enqueue_copy(session,
                      {.to = static_cast<char*>(product.result),
                       .from = static_cast<const char*>(has_bias ? product.bias : &session.signals->zero),
                       .count = rows * product.columns,
                       .vector_bytes = bytes,
                       .rank = 2,
                       .sizes = {rows, product.columns},
                       .to_strides = {product.columns * bytes, bytes},
                       .from_strides = {0, has_bias ? bytes : 0}});
}

// The products from `first` on, as many as one call takes.
MatrixProduct part_of(MatrixProduct product, i64 first) {
  const auto skip = [&](const void* data, i64 stride, i64 type) {
    return data == nullptr ? nullptr : pointer_to(address_of(data) + first * stride * element_of(type).bytes);
  };
  product.left.data = skip(product.left.data, product.left.batch_stride, product.type);
  product.right.data = skip(product.right.data, product.right.batch_stride, product.type);
  product.residual = skip(product.residual, product.rows * product.columns, product.result_type);
  product.result = skip(product.result, product.rows * product.columns, product.result_type);
  product.batch = product.batch - first < largest_batch ? product.batch - first : largest_batch;
  return product;
}

bool enqueue_product(Session& session, const MatrixProduct& product) {
  rt::Context& context = *session.context;
  const Plan* plan = plan_for(session, product);
  if (plan == nullptr) return false;
  Job job{product, nullptr};
  if (plan->workspace_bytes > 0) {
    job.workspace = rt::reserve(&context, context.block_count - 1, static_cast<i64>(plan->workspace_bytes));
    if (job.workspace == nullptr) return false;
  }
  const bool is_capturable = session.gpu->recorder.stream != nullptr && is_ours(context, product.left.data) &&
                             is_ours(context, product.right.data) && is_ours(context, product.bias) &&
                             is_ours(context, product.residual) && is_ours(context, product.result);
  return enqueue(session, {.library = multiply, .is_capturable = is_capturable}, &job, sizeof job);
}

}  // namespace

bool open_blas(Gpu& gpu, rt::Report& report) {
  gpu.blas = rt::create_zeroed<Blas>();
  if (gpu.blas == nullptr) return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  int driver_version = 0;
  gpu.driver.cuDriverGetVersion(&driver_version);
  const bool takes_13 = driver_version >= 13000;
  SharedLibrary library(takes_13 ? "libcublasLt.so.13 or .12" : "libcublasLt.so.12",
                        open_nvidia_library("libcublasLt", takes_13 ? 13 : 12));
#define INGOT_BIND_BLAS_FUNCTION(function) library.bind(gpu.blas->function, #function);
  INGOT_BLAS_FUNCTIONS(INGOT_BIND_BLAS_FUNCTION)
  if (!library.is_complete(
          report, "install cuBLAS from the CUDA toolkit or with pip, or add its folder to LD_LIBRARY_PATH") ||
      !gpu.blas->check(gpu.blas->cublasLtCreate(&gpu.blas->handle), report)) {
    return false;
  }
  open_recorder(gpu);
  return true;
}

// The handle stays, since cublasLtDestroy synchronises the device, which would spoil a host's capture.
void close_blas(Gpu& gpu) {
  close_recorder(gpu);
  free(gpu.blas);
}

void destroy_plans(Session& session) {
  clear(*session.gpu->blas, *session.plans);
  session.plans->~Plans();
  free(session.plans);
}

bool multiplies_float8(rt::Call* call) { return session_of(call).gpu->multiplies_float8; }

bool matmul(rt::Call* call, const MatrixProduct& product) {
  Session& session = session_of(call);
  if (product.batch == 0 || product.rows == 0 || product.columns == 0) return true;
  if (product.depth == 0) return fill_without_depth(session, product);
  for (i64 first = 0; first < product.batch; first += largest_batch) {
    if (!enqueue_product(session, part_of(product, first))) return false;
  }
  return true;
}

}  // namespace ingot::cuda
