// Matrix products through cuBLASLt, which is opened by a context's first product.
#include <cublasLt.h>

#include "runtime/cuda/session.h"

// clang-format off
#define INGOT_BLAS_FUNCTIONS(f)                                                                        \
  f(cublasLtCreate) f(cublasLtDestroy) f(cublasLtGetStatusString) f(cublasLtMatmul)                    \
  f(cublasLtMatmulDescInit_internal) f(cublasLtMatmulDescSetAttribute)                                 \
  f(cublasLtMatrixLayoutInit_internal) f(cublasLtMatrixLayoutSetAttribute)                             \
  f(cublasLtMatmulPreferenceInit_internal) f(cublasLtMatmulPreferenceSetAttribute)                     \
  f(cublasLtMatmulAlgoGetHeuristic)
// clang-format on
#define INGOT_BLAS_FILE(major) "libcublasLt.so." INGOT_SYMBOL_NAME(major)

namespace ingot::cuda {
namespace {

constexpr size_t workspace_bytes = 32 << 20;  // What NVIDIA advises for Hopper.
constexpr i64 most_plans = 512;

// cuBLAS is column-major, so it computes the transposed product: its A is the right operand.
struct Plan {
  MatrixProduct key;  // With alignments in place of addresses.
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t right, left, result;
  cublasLtMatmulAlgo_t algorithm;
};

struct Blas {
  INGOT_BLAS_FUNCTIONS(INGOT_DECLARE_FUNCTION)
  cublasLtHandle_t handle;
  void* workspace;
  List<Plan> plans;

  bool open(rt::Report& report) {
    SharedLibrary library(INGOT_BLAS_FILE(CUBLAS_VER_MAJOR));
    INGOT_BLAS_FUNCTIONS(INGOT_BIND_FUNCTION)
    return library.is_complete(report, "install cuBLAS, or add its folder to LD_LIBRARY_PATH") &&
           check(cublasLtCreate(&handle), report);
  }

  bool check(cublasStatus_t status, rt::Report& report) const {
    return status == CUBLAS_STATUS_SUCCESS ||
           report.fail(status == CUBLAS_STATUS_ALLOC_FAILED ? INGOT_OUT_OF_MEMORY : INGOT_DEVICE_ERROR,
                       "cuBLASLt cannot multiply: %s", cublasLtGetStatusString(status));
  }
};

void close_blas(Session& session) {
  auto* blas = static_cast<Blas*>(session.blas);
  if (blas->handle != nullptr) blas->cublasLtDestroy(blas->handle);
  rt::release(*session.context->model, blas->workspace, workspace_bytes);
  blas->~Blas();
  free(blas);
  session.blas = nullptr;
  session.close_blas = nullptr;
}

bool open_blas(Session& session) {
  auto* blas = rt::create_zeroed<Blas>();
  if (blas == nullptr) return session.lacks_memory();
  session.blas = blas;
  session.close_blas = close_blas;
  rt::Report& report = session.context->report;
  if (blas->open(report)) {
    blas->workspace = rt::allocate(*session.context->model, workspace_bytes);
    if (blas->workspace != nullptr) return true;
    report.fail(INGOT_OUT_OF_MEMORY, "cannot allocate cuBLASLt's workspace");
  }
  close_blas(session);
  return false;
}

struct Element {
  cudaDataType type;
  int bytes;
};

Element element_of(const MatrixProduct& product) {
  switch (static_cast<rt::Type>(product.type)) {
    case rt::Type::f16: return {CUDA_R_16F, 2};
    case rt::Type::bf16: return {CUDA_R_16BF, 2};
    case rt::Type::f32: return {CUDA_R_32F, 4};
    default: return {CUDA_R_64F, 8};
  }
}

u32 alignment_of(const void* address, i64 stride_bytes = 0) {
  return 1U << __builtin_ctzl(address_of(address) | stride_bytes | 256);
}

// Describes matrices of `rows` x `columns`, and says how to get their transposes from what is stored.
cublasOperation_t describe(const Blas& blas, const MatrixProduct& product, const Matrices& matrices, i64 rows,
                           i64 columns, cublasLtMatrixLayout_t layout) {
  const bool is_row_major =
      columns == 1 || (matrices.column_stride == 1 && (rows == 1 || matrices.row_stride >= columns));
  const i64 length = is_row_major ? columns : rows;
  const i64 lines = is_row_major ? rows : columns;
  const i64 pitch = lines == 1 ? length : (is_row_major ? matrices.row_stride : matrices.column_stride);
  blas.cublasLtMatrixLayoutInit_internal(layout, sizeof *layout, element_of(product).type, length, lines,
                                         pitch);
  if (product.batch > 1) {
    const auto batch = static_cast<i32>(product.batch);
    blas.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch);
    blas.cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                          &matrices.batch_stride, sizeof(i64));
  }
  return is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
}

bool make_plan(const Blas& blas, const MatrixProduct& product, Plan& plan, rt::Report& report) {
  const Element element = element_of(product);
  const bool is_double = element.type == CUDA_R_64F;
  const cublasComputeType_t single =
      element.type == CUDA_R_32F && module.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  blas.cublasLtMatmulDescInit_internal(&plan.operation, sizeof plan.operation,
                                       is_double ? CUBLAS_COMPUTE_64F : single,
                                       is_double ? CUDA_R_64F : CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    blas.cublasLtMatmulDescSetAttribute(&plan.operation, attribute, static_cast<const void*>(&value),
                                        sizeof value);
  };
  const Matrices result{product.result, product.rows * product.columns, product.columns, 1};
  set(CUBLASLT_MATMUL_DESC_TRANSA,
      describe(blas, product, product.right, product.depth, product.columns, &plan.right));
  set(CUBLASLT_MATMUL_DESC_TRANSB,
      describe(blas, product, product.left, product.rows, product.depth, &plan.left));
  describe(blas, product, result, product.rows, product.columns, &plan.result);
  if (product.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  }

  cublasLtMatmulPreferenceOpaque_t preference;
  blas.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    blas.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value);
  };
  const auto alignment = [&](const Matrices& matrices) {
    return alignment_of(matrices.data, product.batch > 1 ? matrices.batch_stride * element.bytes : 0);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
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
      blas.cublasLtMatmulAlgoGetHeuristic(blas.handle, &plan.operation, &plan.right, &plan.left, &plan.result,
                                          &plan.result, &preference, 1, &best, &found);
  plan.algorithm = best.algo;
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

Plan* plan_for(Session& session, Blas& blas, const MatrixProduct& product) {
  const MatrixProduct key = key_of(product);
  for (Plan& plan : blas.plans) {
    if (memcmp(&plan.key, &key, sizeof key) == 0) return &plan;
  }
  Plan plan{.key = key};
  if (!make_plan(blas, product, plan, session.context->report)) return nullptr;
  if (blas.plans.size() == most_plans) blas.plans.clear();
  if (blas.plans.append(plan)) return blas.plans.end() - 1;
  session.lacks_memory();
  return nullptr;
}

bool multiply(Session& session, const u64* words, CUstream stream) {
  MatrixProduct product;
  memcpy(&product, words, sizeof product);
  Blas& blas = *static_cast<Blas*>(session.blas);
  Plan* plan = plan_for(session, blas, product);
  if (plan == nullptr) return false;
  if (product.bias != nullptr) {
    blas.cublasLtMatmulDescSetAttribute(&plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                        static_cast<const void*>(&product.bias), sizeof product.bias);
  }
  const f64 double_one = 1;
  const f32 single_one = 1;
  const f64 zero = 0;
  const bool has_residual = product.residual != nullptr;
  const void* one =
      element_of(product).type == CUDA_R_64F ? static_cast<const void*>(&double_one) : &single_one;
  return blas.check(
      blas.cublasLtMatmul(blas.handle, &plan->operation, one, product.right.data, &plan->right,
                          product.left.data, &plan->left, has_residual ? one : &zero,
                          has_residual ? product.residual : product.result, &plan->result, product.result,
                          &plan->result, &plan->algorithm, blas.workspace, workspace_bytes, stream),
      session.context->report);
}

// Whether the address is the same from call to call.
bool is_ours(const rt::Context& context, const void* pointer) {
  const auto is_within = [pointer](const char* data, i64 bytes) {
    return address_of(pointer) - address_of(data) < static_cast<u64>(bytes);
  };
  for (int index = 0; index < context.block_count; ++index) {
    if (is_within(context.blocks[index].data, context.blocks[index].capacity)) return true;
  }
  return pointer == nullptr || is_within(context.weights, context.model->weights_bytes);
}

// An empty sum leaves the bias, or zeros.
bool fill_without_depth(Session& session, const MatrixProduct& product) {
  const int bytes = element_of(product).bytes;
  const bool has_bias = product.bias != nullptr;
  const i64 rows = product.batch * product.rows;
  return enqueue_copy(session,
                      {.to = static_cast<char*>(product.result),
                       .from = static_cast<const char*>(has_bias ? product.bias : &session.signals->zero),
                       .count = rows * product.columns,
                       .piece_bytes = bytes,
                       .rank = 2,
                       .sizes = {rows, product.columns},
                       .to_strides = {product.columns * bytes, bytes},
                       .from_strides = {0, has_bias ? bytes : 0}});
}

}  // namespace

bool matmul(rt::Call* call, const MatrixProduct& product) {
  Session& session = session_of(call);
  if (product.batch == 0 || product.rows == 0 || product.columns == 0) return true;
  if (product.depth == 0) return fill_without_depth(session, product);
  if (session.blas == nullptr && !open_blas(session)) return false;
  const rt::Context& context = *session.context;
  const bool is_capturable = is_ours(context, product.left.data) && is_ours(context, product.right.data) &&
                             is_ours(context, product.bias) && is_ours(context, product.residual) &&
                             is_ours(context, product.result);
  return enqueue(session, {.library = multiply, .is_capturable = is_capturable}, &product, sizeof product);
}

}  // namespace ingot::cuda
