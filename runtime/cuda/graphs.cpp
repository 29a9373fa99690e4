// Replays a run of commands as a CUDA graph, from the second time that it is seen.
//
// Two runs match if they launch the same kernels on the same grids and make the same library calls. Kernel
// parameters that differ, such as the addresses of inputs and outputs, are patched in the graph. It is built
// node by node: a capturing stream would break other threads' work (see recorder.cpp).
#include "runtime/cuda/session.h"

namespace ingot::cuda {

struct Graph {
  u64 key;
  u64 last_use;
  bool is_broken;  // Building it failed, so the run is launched directly.
  CUgraph original;
  CUgraphExec executable;
  List<Command> commands;
  List<u64> words;  // As the executable has them now.
  List<CUgraphNode> nodes;
};

namespace {

constexpr i64 most_graphs = 64;

u64 key_of(const Session& session, const Command* commands, i64 count) {
  u64 key = count;
  const auto mix = [&key](u64 value) { key = mixed(key, value); };
  for (const Command* command = commands; command != commands + count; ++command) {
    mix(command->launch.blocks ^ static_cast<u64>(command->launch.kernel) << 32 ^
        static_cast<u64>(command->launch.threads) << 52);
    if (command->library == nullptr) continue;
    for (int word = 0; word < command->word_count; ++word) mix(session.words[command->first_word + word]);
  }
  return key;
}

u64* words_of(const Graph& graph, i64 index) {
  return &graph.words[graph.commands[index].first_word - graph.commands[0].first_word];
}

bool has_same_words(const Session& session, const Graph& graph, const Command& command, i64 index) {
  return memcmp(words_of(graph, index), &session.words[command.first_word],
                command.word_count * sizeof(u64)) == 0;
}

// The key is only a hash.
bool matches(const Session& session, const Graph& graph, const Command* commands, i64 count) {
  if (graph.commands.size() != count) return false;
  for (i64 index = 0; index < count; ++index) {
    const Command& now = commands[index];
    const Command& then = graph.commands[index];
    const bool is_same = now.library == then.library && now.word_count == then.word_count &&
                         now.then_publishes == then.then_publishes &&
                         now.launch.kernel == then.launch.kernel && now.launch.blocks == then.launch.blocks &&
                         now.launch.threads == then.launch.threads &&
                         now.launch.shared_bytes == then.launch.shared_bytes &&
                         now.launch.is_cooperative == then.launch.is_cooperative;
    if (!is_same || (now.library != nullptr && !has_same_words(session, graph, now, index))) return false;
  }
  return true;
}

void empty(const Driver& driver, Graph& graph) {
  if (graph.executable != nullptr) driver.cuGraphExecDestroy(graph.executable);
  if (graph.original != nullptr) driver.cuGraphDestroy(graph.original);
  graph.executable = nullptr;
  graph.original = nullptr;
  graph.is_broken = false;
  graph.commands.clear();
  graph.words.clear();
  graph.nodes.clear();
}

// Notes a first sighting, in place of the graph that was used least recently.
void remember(Session& session, u64 key) {
  Graph* graph = nullptr;
  if (session.graphs.size() < most_graphs) {
    graph = rt::create_zeroed<Graph>();
    if (graph == nullptr || !session.graphs.append(graph)) return free(graph);
  } else {
    for (Graph* other : session.graphs) {
      if (graph == nullptr || other->last_use < graph->last_use) graph = other;
    }
    empty(session.driver(), *graph);
  }
  graph->key = key;
  graph->last_use = session.graph_clock;
}

CUDA_KERNEL_NODE_PARAMS node_of(const Session& session, const Launch& shape, void** parameters) {
  CUDA_KERNEL_NODE_PARAMS node{};
  node.func = session.gpu->kernels[shape.kernel];
  node.gridDimX = shape.blocks;
  node.blockDimX = shape.threads;
  node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
  node.sharedMemBytes = shape.shared_bytes;
  node.kernelParams = parameters;
  return node;
}

// Adds a kernel behind `last`, which moves on.
bool add_kernel(const Session& session, CUgraph graph, const Launch& shape, void** parameters,
                CUgraphNode& last) {
  const Driver& driver = session.driver();
  const CUDA_KERNEL_NODE_PARAMS kernel = node_of(session, shape, parameters);
  CUgraphNode previous = last;
  if (parameters == nullptr || driver.cuGraphAddKernelNode(&last, graph, nullptr, 0, &kernel) != CUDA_SUCCESS)
    return false;
  const CUkernelNodeAttrValue cooperative{.cooperative = 1};
  if (shape.is_cooperative && driver.cuGraphKernelNodeSetAttribute(last, CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                                                   &cooperative) != CUDA_SUCCESS)
    return false;
  if (previous == nullptr) return true;

  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  driver.cuGraphNodeGetType(previous, &type);
  CUgraphEdgeData edge{};
  if (session.gpu->overlaps_launches && !shape.is_cooperative && type == CU_GRAPH_NODE_TYPE_KERNEL) {
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  }
  return driver.cuGraphAddDependencies_v2(graph, &previous, &last, &edge, 1) == CUDA_SUCCESS;
}

bool build(Session& session, Graph& graph, const Command* commands, i64 count) {
  const Driver& driver = session.driver();
  if (driver.cuGraphCreate(&graph.original, 0) != CUDA_SUCCESS) return false;
  void* mail[] = {static_cast<void*>(&session.signals), static_cast<void*>(&session.mailbox)};
  CUgraphNode last = nullptr;
  bool has_library_calls = false;
  for (const Command* command = commands; command != commands + count; ++command) {
    has_library_calls |= command->library != nullptr;
    const bool is_added = command->library != nullptr
                              ? record_library_call(session, *command, graph.original, last)
                              : add_kernel(session, graph.original, command->launch,
                                           addresses_of_words(session, *command), last);
    if (!is_added || !graph.nodes.append(last) ||
        !graph.words.append(&session.words[command->first_word], command->word_count) ||
        (command->then_publishes && !add_kernel(session, graph.original, publication, mail, last))) {
      return false;
    }
  }
  return graph.commands.append(commands, count) &&
         (!has_library_calls || move_to_primary_context(*session.gpu, graph.original)) &&
         driver.cuGraphInstantiateWithFlags(&graph.executable, graph.original, 0) == CUDA_SUCCESS;
}

bool patch(Session& session, Graph& graph, const Command& command, i64 index) {
  const CUDA_KERNEL_NODE_PARAMS node = node_of(session, command.launch, addresses_of_words(session, command));
  if (node.kernelParams == nullptr || session.driver().cuGraphExecKernelNodeSetParams(
                                          graph.executable, graph.nodes[index], &node) != CUDA_SUCCESS) {
    return false;
  }
  memcpy(words_of(graph, index), &session.words[command.first_word], command.word_count * sizeof(u64));
  return true;
}

bool make_ready(Session& session, Graph& graph, const Command* commands, i64 count) {
  if (graph.executable != nullptr && !matches(session, graph, commands, count))
    empty(session.driver(), graph);
  if (graph.executable == nullptr) return build(session, graph, commands, count);
  for (i64 index = 0; index < count; ++index) {
    const Command& command = commands[index];
    if (!has_same_words(session, graph, command, index) && !patch(session, graph, command, index))
      return false;
  }
  return true;
}

}  // namespace

Replay replay(Session& session, const Command* commands, i64 count) {
  const u64 key = key_of(session, commands, count);
  ++session.graph_clock;
  for (Graph* graph : session.graphs) {
    if (graph->key != key) continue;
    graph->last_use = session.graph_clock;
    if (graph->is_broken) return Replay::unavailable;
    if (!make_ready(session, *graph, commands, count)) {
      empty(session.driver(), *graph);
      graph->is_broken = true;
      session.context->report.clear();  // A real fault shows again when the run is launched directly.
      return Replay::unavailable;
    }
    const CUresult result = session.driver().cuGraphLaunch(graph->executable, session.stream);
    return session.check(result, "launch a graph") ? Replay::done : Replay::failed;
  }
  remember(session, key);
  return Replay::unavailable;
}

void destroy_graphs(Session& session) {
  for (Graph* graph : session.graphs) {
    empty(session.driver(), *graph);
    graph->~Graph();
    free(graph);
  }
  session.graphs.clear();
}

}  // namespace ingot::cuda
