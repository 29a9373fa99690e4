// Runs the work that depends only on weights, as a model of its own.
#include <sys/mman.h>

#include <array>
#include <cstdlib>

#include "compiler/driver/library.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/toolchain/jit.h"
#include "runtime/include/ingot.h"

namespace ingot {
namespace {

IngotDataType abi_type(DType type) {
  return {static_cast<uint8_t>(element_type(type).encoding), static_cast<uint8_t>(bit_width(type)), 1};
}

// Room for all results, in one piece of huge pages: small ones take longer to fault in than to fill.
std::vector<Bytes> allocate_results(const SharedPreparation& preparation) {
  constexpr size_t huge_page = size_t{2} << 20;
  const size_t total = preparation.layout().bytes;
  const std::shared_ptr<void> memory(std::aligned_alloc(huge_page, (total / huge_page + 1) * huge_page),
                                     std::free);
  if (memory == nullptr)
    throw UserError("there is not enough memory for the model's {} bytes of constants", total);
  madvise(memory.get(), total, MADV_HUGEPAGE);
  const Graph& graph = preparation.graph();
  std::vector<Bytes> results;
  for (const GraphOutput& output : graph.outputs) {
    const size_t offset = preparation.layout().output_offsets[results.size()],
                 size = bytes_of(graph[output.node]);
    char* const start = static_cast<char*>(memory.get());
    // Whoever copies the results one by one needs room for them only once.
    const std::shared_ptr<void> owner(start, [memory, offset, size](char* all) {
      const size_t first = (offset + huge_page - 1) / huge_page * huge_page,
                   end = (offset + size) / huge_page * huge_page;
      if (first < end) madvise(all + first, end - first, MADV_DONTNEED);
    });
    results.emplace_back(owner, std::string_view(start + offset, size));
  }
  return results;
}

void* place_of_result(void* results, int32_t index, const IngotTensor* /*description*/, size_t /*bytes*/) {
  return const_cast<char*>(static_cast<std::vector<Bytes>*>(results)->at(index).data());
}

std::vector<Bytes> run(const IngotApi& api, const SharedPreparation& preparation) {
  const Graph& graph = preparation.graph();
  std::deque<std::vector<int64_t>> shapes;
  std::vector<IngotTensor> inputs;
  for (const GraphInput& input : graph.inputs) {
    std::vector<int64_t>& sizes = shapes.emplace_back();
    for (const Expr size : graph[input.node].shape) sizes.push_back(size.as_int().value_or(0));
    inputs.push_back({const_cast<char*>(preparation.arguments()[inputs.size()].data()),
                      {INGOT_DEVICE_CPU, 0},
                      static_cast<int32_t>(sizes.size()),
                      abi_type(graph[input.node].dtype),
                      sizes.data(),
                      nullptr,
                      0});
  }
  std::vector<Bytes> results = allocate_results(preparation);
  IngotCall call{};
  call.size = sizeof call;
  call.inputs = inputs.data();
  call.input_count = static_cast<int32_t>(inputs.size());
  call.allocate_output = place_of_result;
  call.allocate_output_user = &results;
  call.on_step = [](void* /*user*/, const IngotStepRecord* step) {
    note_reading(static_cast<size_t>(step->bytes));
  };

  std::array<char, 512> message{};
  IngotModel* model = nullptr;
  IngotContext* context = nullptr;
  std::string failure;
  if (api.model_create(nullptr, &model, message.data(), message.size()) != INGOT_OK ||
      api.context_create(model, nullptr, &context, message.data(), message.size()) != INGOT_OK) {
    failure = message.data();
  } else if (api.call(context, &call) != INGOT_OK) {
    failure = api.context_message(context);
  }
  api.context_destroy(context);
  api.model_destroy(model);
  if (!failure.empty()) throw UserError("cannot compute the model's constants: {}", failure);
  return results;
}

}  // namespace

ScheduledEntry schedule_preparation(const SharedPreparation& preparation, const Target& target) {
  Graph graph = preparation.graph();
  graph.costs = &target.machines().costs();
  select_kernels(graph, target.implementations(), target.machines());
  verify(graph, "lowering the preparation");
  Program program = schedule(graph, target.schedule_options());
  return {"prepare", std::move(graph), std::move(program)};
}

void prepare_weights(const SharedPreparation& preparation, toolchain::Weights& weights,
                     const CompileOptions& options) {
  if (preparation.graph().outputs.empty()) return;
  options.begin_stage("preparing weights");
  const auto host = make_host_target();
  Library library;
  library.entries.push_back(schedule_preparation(preparation, *host));
  CompileOptions own;
  if (!options.source_folder.empty()) own.source_folder = options.source_folder + "/prepare";
  generate(library, *host, own);
  const toolchain::LoadedCode code(compile(library, *host, own), library.weights);
  const IngotApi* api = reinterpret_cast<IngotApiFunction>(code.api())(INGOT_ABI_VERSION);

  const std::vector<Bytes> results = run(*api, preparation);
  for (size_t i = 0; i < results.size(); ++i) {
    weights.pieces.push_back({preparation.layout().output_offsets[i], results[i]});
  }
}

}  // namespace ingot
