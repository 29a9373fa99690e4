// Memory for the calls that a host captures into a graph of its own.
//
// The host replays its graph when and where it likes: beside ordinary calls, beside its other graphs, or
// after the context is gone. So the graph has a workspace to itself, which the model keeps until the graph
// dies.
#include <semaphore.h>

#include "runtime/cuda/session.h"

namespace ingot::cuda {

struct HostGraph {
  HostGraph* next;
  u64 capture;
  const Session* session;  // Only compared: contexts that one capture uses may run at the same time.
  rt::Workspace workspace;
  int block_count;
  List<rt::Allocation> outgrown;
  Signals* signals;
  Fence fence;
  sem_t* has_died;  // The driver posts it.
};

namespace {

void destroy(const rt::Model& model, HostGraph* graph) {
  const Driver& driver = gpu_of(model).driver;
  for (int index = 0; graph->workspace.blocks != nullptr && index < graph->block_count; ++index)
    rt::release(model, graph->workspace.blocks[index].data, graph->workspace.blocks[index].capacity);
  for (const rt::Allocation& block : graph->outgrown) rt::release(model, block.data, block.capacity);
  if (graph->signals != nullptr) driver.cuMemFree(address_of(graph->signals));
  destroy_events(driver, graph->fence);
  free(graph->workspace.blocks);
  graph->~HostGraph();
  free(graph);
}

// The graph may die after this library is unloaded, so what it then runs is a function of libc's.
bool watch(const Session& session, CUgraph captured, HostGraph& graph) {
  const Driver& driver = session.driver();
  const char* what = "join the caller's capture";
  auto* has_died = rt::create_zeroed<sem_t>();
  if (has_died == nullptr) return session.lacks_memory();
  sem_init(has_died, 0, 0);
  const auto post = __builtin_bit_cast(CUhostFn, &sem_post);
  CUuserObject token = nullptr;
  if (!session.check(driver.cuUserObjectCreate(&token, has_died, post, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
                     what) ||
      !session.check(driver.cuGraphRetainUserObject(captured, token, 1, CU_GRAPH_USER_OBJECT_MOVE), what)) {
    free(has_died);
    return false;
  }
  graph.has_died = has_died;
  return true;
}

HostGraph* find(const Session& session) {
  const Lock lock(session.gpu->host_graphs_mutex);
  HostGraph* graph = session.gpu->host_graphs;
  while (graph != nullptr && (graph->capture != session.capture || graph->session != &session))
    graph = graph->next;
  return graph;
}

HostGraph* create(Session& session, CUgraph captured) {
  const rt::Context& context = *session.context;
  release_dead_host_graphs(*context.model);
  auto* graph = rt::create_zeroed<HostGraph>();
  if (graph == nullptr) {
    session.lacks_memory();
    return nullptr;
  }
  graph->capture = session.capture;
  graph->session = &session;
  graph->block_count = context.block_count;
  graph->workspace.blocks = rt::allocate_zeroed<rt::Allocation>(context.block_count);
  if (!(graph->workspace.blocks != nullptr || session.lacks_memory()) ||
      !create_signals(session, graph->signals) || !watch(session, captured, *graph)) {
    destroy(*context.model, graph);
    return nullptr;
  }
  const Lock lock(session.gpu->host_graphs_mutex);
  graph->next = session.gpu->host_graphs;
  session.gpu->host_graphs = graph;
  return graph;
}

void exchange_memory(Session& session, HostGraph& graph) {
  std::swap(session.context->workspace, graph.workspace);
  std::swap(session.signals, graph.signals);
}

// Unlinks the graphs that have died, or else all. They are destroyed outside the lock, as that takes long.
void release_host_graphs(const rt::Model& model, bool keeps_living) {
  Gpu& gpu = gpu_of(model);
  HostGraph* released = nullptr;
  {
    const Lock lock(gpu.host_graphs_mutex);
    for (HostGraph** link = &gpu.host_graphs; *link != nullptr;) {
      HostGraph* graph = *link;
      if (sem_trywait(graph->has_died) == 0) {
        free(graph->has_died);  // A living graph's must stay, for the driver to post.
      } else if (keeps_living) {
        link = &graph->next;
        continue;
      }
      *link = std::exchange(graph->next, released);
      released = graph;
    }
  }
  while (released != nullptr) destroy(model, std::exchange(released, released->next));
}

}  // namespace

bool enter_host_graph(Session& session, CUgraph captured) {
  HostGraph* graph = find(session);
  if (graph == nullptr) graph = create(session, captured);
  if (graph == nullptr) return false;
  session.host_graph = graph;
  if (!follow(session, graph->fence)) {
    session.host_graph = nullptr;
    return false;
  }
  exchange_memory(session, *graph);
  return true;
}

void leave_host_graph(Session& session) {
  advance(session, session.host_graph->fence);
  exchange_memory(session, *std::exchange(session.host_graph, nullptr));
}

void keep_for_host_graph(Session& session, const rt::Allocation& block) {
  if (!session.host_graph->outgrown.append(block)) session.lacks_memory();
}

void release_dead_host_graphs(const rt::Model& model) { release_host_graphs(model, true); }
void release_all_host_graphs(const rt::Model& model) { release_host_graphs(model, false); }

}  // namespace ingot::cuda
