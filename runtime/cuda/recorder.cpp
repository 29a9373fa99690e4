// Turns a call of cuBLASLt into nodes of a graph.
//
// Only stream capture can do that. But while a stream captures, synchronising its context from any thread
// fails or crashes in the driver, and hosts synchronise the primary context freely. So the capturing stream
// lives in a green context of its own, where nothing ever runs, and the nodes are then moved to the primary
// context.
#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

bool move_kernel(const Gpu& gpu, CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS kernel{};
  if (gpu.driver.cuGraphKernelNodeGetParams(node, &kernel) != CUDA_SUCCESS) return false;
  if (kernel.ctx != gpu.recorder.context) return true;
  kernel.func = nullptr;  // It belongs to a context, and `kern` does not.
  kernel.ctx = gpu.primary;
  return kernel.kern != nullptr && gpu.driver.cuGraphKernelNodeSetParams(node, &kernel) == CUDA_SUCCESS;
}

bool move_memset(const Gpu& gpu, CUgraphNode node) {
  CUDA_MEMSET_NODE_PARAMS old{};
  if (gpu.driver.cuGraphMemsetNodeGetParams(node, &old) != CUDA_SUCCESS) return false;
  CUgraphNodeParams moved{};
  moved.type = CU_GRAPH_NODE_TYPE_MEMSET;
  moved.memset = {old.dst, old.pitch, old.value, old.elementSize, old.width, old.height, gpu.primary};
  return gpu.driver.cuGraphNodeSetParams(node, &moved) == CUDA_SUCCESS;
}

}  // namespace

void open_recorder(Gpu& gpu) {
  const Driver& driver = gpu.driver;
  Recorder& recorder = gpu.recorder;
  CUdevResource multiprocessors{};
  CUdevResourceDesc description = nullptr;
  if (driver.cuDeviceGetDevResource(gpu.device, &multiprocessors, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS ||
      driver.cuDevResourceGenerateDesc(&description, &multiprocessors, 1) != CUDA_SUCCESS ||
      driver.cuGreenCtxCreate(&recorder.green, description, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM) !=
          CUDA_SUCCESS ||
      driver.cuCtxFromGreenCtx(&recorder.context, recorder.green) != CUDA_SUCCESS) {
    return;
  }
  const Current current(driver, recorder.context);
  driver.cuStreamCreate(&recorder.stream, CU_STREAM_NON_BLOCKING);
}

void close_recorder(Gpu& gpu) {
  if (gpu.recorder.stream != nullptr) gpu.driver.cuStreamDestroy(gpu.recorder.stream);
  if (gpu.recorder.green != nullptr) gpu.driver.cuGreenCtxDestroy(gpu.recorder.green);
}

bool record_library_call(Session& session, const Command& command, CUgraph& graph, CUgraphNode& last) {
  const Driver& driver = session.driver();
  Recorder& recorder = session.gpu->recorder;
  const Lock lock(recorder.mutex);
  if (driver.cuStreamBeginCaptureToGraph(recorder.stream, graph, &last, nullptr, last == nullptr ? 0 : 1,
                                         CU_STREAM_CAPTURE_MODE_RELAXED) != CUDA_SUCCESS) {
    return false;
  }
  CUstreamCaptureStatus status{};
  const CUgraphNode* ends = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t end_count = 0;
  const bool has_one_end = issue(session, command, recorder.stream) &&
                           driver.cuStreamGetCaptureInfo_v3(recorder.stream, &status, nullptr, nullptr, &ends,
                                                            &edges, &end_count) == CUDA_SUCCESS &&
                           status == CU_STREAM_CAPTURE_STATUS_ACTIVE && end_count == 1;
  if (has_one_end) last = ends[0];
  return driver.cuStreamEndCapture(recorder.stream, &graph) == CUDA_SUCCESS && has_one_end;
}

bool move_to_primary_context(const Gpu& gpu, CUgraph graph) {
  const Driver& driver = gpu.driver;
  size_t count = 0;
  driver.cuGraphGetNodes(graph, nullptr, &count);
  auto* nodes = rt::allocate_zeroed<CUgraphNode>(static_cast<int>(count));
  bool is_moved = nodes != nullptr && driver.cuGraphGetNodes(graph, nodes, &count) == CUDA_SUCCESS;
  for (size_t index = 0; is_moved && index < count; ++index) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    driver.cuGraphNodeGetType(nodes[index], &type);
    is_moved = type == CU_GRAPH_NODE_TYPE_KERNEL
                   ? move_kernel(gpu, nodes[index])
                   : type == CU_GRAPH_NODE_TYPE_MEMSET && move_memset(gpu, nodes[index]);
  }
  free(static_cast<void*>(nodes));
  return is_moved;
}

}  // namespace ingot::cuda
