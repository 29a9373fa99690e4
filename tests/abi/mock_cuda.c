/* Stands in for libcuda.so.1 and libcublasLt. It computes nothing, but exits if a library breaks one of
 * CUDA's rules, or lets two pieces of work overlap: all in these tests share a workspace or a state.
 *
 * Work is numbered as it is launched. A stream, an event and the host each know the last number that they
 * follow.
 */
#include "mock_cuda.h"

#include <cublasLt.h>

#include "host.h"

struct CUstream_st {
  int follows;
  int is_green;
  int capture; /* 0 unless it captures. */
};

struct CUevent_st {
  int follows;
};

typedef struct {
  CUdeviceptr address;
  size_t bytes;
  int is_captured;
} Allocation;

MockCounts mock_counts;

static struct CUstream_st default_stream;
static __thread struct CUstream_st per_thread_stream;
static __thread CUcontext current, outer;
static int host_follows;
static Allocation allocations[1000];
static int allocation_count;
static CUhostFn destructors[10];
static void* destructor_arguments[10];
static int destructor_count;
static char primary, green, node;

static CUstream stream_of(CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD) return &per_thread_stream;
  return handle == NULL || handle == CU_STREAM_LEGACY ? &default_stream : handle;
}

static CUresult follow(int* follower, int work) {
  if (work > *follower) *follower = work;
  return CUDA_SUCCESS;
}

static CUresult launch(CUstream handle) {
  CUstream stream = stream_of(handle);
  if (stream->capture != 0) return CUDA_SUCCESS;
  CHECK(!stream->is_green);
  CHECK(stream->follows == mock_counts.launches || host_follows == mock_counts.launches);
  return follow(&stream->follows, ++mock_counts.launches);
}

static Allocation* allocation_at(CUdeviceptr address) {
  for (int i = 0; i < allocation_count; ++i) {
    if (address - allocations[i].address < allocations[i].bytes) return &allocations[i];
  }
  return NULL;
}

/* What the tests call. */

void mock_set_capturing(CUstream stream, int is_capturing) {
  static int captures;
  stream->capture = is_capturing ? ++captures : 0;
}

void mock_destroy_captured_graphs(void) {
  for (int i = 0; i < allocation_count; ++i) allocations[i].is_captured = 0;
  for (int i = 0; i < destructor_count; ++i) destructors[i](destructor_arguments[i]);
  destructor_count = 0;
}

/* The device and its contexts. */

CUresult cuDriverGetVersion(int* version) {
  *version = 12040;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 1;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = (CUcontext)&primary;
  return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx from) {
  *context = (CUcontext)&green;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  outer = current;
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  current = outer;
  return CUDA_SUCCESS;
}

/* These fail, or spoil the capture, if another thread captures or synchronises. */
CUresult cuCtxSynchronize(void) { abort(); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { abort(); }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { abort(); }

/* Streams and events. */

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  *stream = calloc(1, sizeof **stream);
  (*stream)->is_green = current == (CUcontext)&green;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  *id = (size_t)stream_of(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  CHECK(stream_of(stream)->capture == 0);
  return follow(&host_follows, stream_of(stream)->follows);
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  if (stream_of(stream)->capture == 0) event->follows = stream_of(stream)->follows;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return follow(&stream_of(stream)->follows, event->follows);
}

CUresult cuEventSynchronize(CUevent event) { return follow(&host_follows, event->follows); }

/* Memory. */

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const Allocation allocation = {(CUdeviceptr)(allocation_count + 1) << 36, bytes, 0};
  CHECK(allocation_count < 1000);
  allocations[allocation_count++] = allocation;
  mock_counts.bytes += bytes;
  *address = allocation.address;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return cuMemAlloc(address, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  Allocation* allocation = allocation_at(address);
  CHECK(allocation != NULL && !allocation->is_captured);
  mock_counts.bytes -= allocation->bytes;
  allocation->bytes = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  CHECK(host_follows == mock_counts.launches);
  return cuMemFree(address);
}

CUresult cuMemAllocHost(void** memory, size_t bytes) {
  *memory = malloc(bytes);
  return CUDA_SUCCESS;
}

/* Kernels and graphs. */

/* A kernel's first parameters are addresses. */
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction kernel, void** parameters, void** extra) {
  for (int i = 0; i < 2 && stream_of(config->hStream)->capture != 0; ++i) {
    Allocation* allocation = allocation_at(*(CUdeviceptr*)parameters[i]);
    if (allocation != NULL) allocation->is_captured = ++mock_counts.captured_addresses;
  }
  return launch(config->hStream);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = stream_of(stream)->capture != 0 ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** ends, const CUgraphEdgeData** edges,
                                   size_t* end_count) {
  static const CUgraphNode last = (CUgraphNode)&node;
  if (id != NULL) *id = stream->capture;
  if (ends != NULL) *ends = &last, *end_count = 1;
  return cuStreamIsCapturing(stream, status);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* ends,
                                     const CUgraphEdgeData* edges, size_t end_count,
                                     CUstreamCaptureMode mode) {
  CHECK(stream->is_green);
  mock_set_capturing(stream, 1);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  mock_set_capturing(stream, 0);
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject* object, void* argument, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  CHECK(destructor_count < 10);
  destructors[destructor_count] = destroy;
  destructor_arguments[destructor_count++] = argument;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  *executable = (CUgraphExec)&node;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ++mock_counts.replays;
  return launch(stream);
}

/* cuBLASLt. A layout is its batch count. */

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t pitch) {
  *layout = calloc(1, sizeof **layout);
  (*layout)->data[0] = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) layout->data[0] = *(const int*)value;
  CHECK(layout->data[0] <= 65535);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  mock_counts.products += d_layout->data[0];
  launch(stream);
  return CUBLAS_STATUS_SUCCESS;
}
