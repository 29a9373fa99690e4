// What the builder guards, and what the scheduler fuses, stores and copies.
#include "compiler/schedule/schedule.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/memory.h"
#include "compiler/support/error.h"
#include "compiler/targets/target.h"

namespace ingot {
namespace {

// A graph under construction, with a dynamic batch size.
struct Model {
  Graph graph;
  Builder builder{graph};
  Expr batch = symbol("batch", DType::index, {.low = 0}, 32);

  Tensor input(const Shape& shape, DType type = DType::f32) {
    return builder.input("x", type, shape, shape[0].is_constant() ? Exprs{} : Exprs{batch});
  }

  Tensor weight(int64_t rows, int64_t columns) {
    return builder.constant(Bytes(std::string(rows * columns * 4, '\0')), DType::f32, {rows, columns});
  }

  Program scheduled(const Tensors& outputs) {
    for (const Tensor output : outputs) graph.outputs.push_back({"y", output.id()});
    const auto target = make_target({});
    select_kernels(graph, target->implementations(), target->machines());
    split_off_preparation(graph);
    return schedule(graph);
  }
};

auto kernel_count(const Program& program) {
  return std::ranges::count_if(program.body, [](const Step& step) {
    return step.as<step::Launch>() != nullptr || step.as<step::LibraryCall>() != nullptr;
  });
}

Tensor exponential(Tensor x) {
  return elementwise(x, [](Expr value) { return exp(value); });
}

TEST_CASE("these each run as one kernel with no workspace") {
  using Build = Tensors (*)(Model&, Tensor);
  const struct {
    const char* name;
    Build build;
  } cases[] = {
      {"softmax", [](Model&, Tensor x) { return Tensors{softmax(x + x, 1)}; }},
      {"normalisation",
       [](Model&, Tensor x) {
         const Moments both = moments(x, {1}, KeepDim::yes);
         return Tensors{(x - both.mean) / both.squared_deviations};
       }},
      {"normalisation of groups",
       [](Model& model, Tensor x) {
         const Tensor groups = reshape(x, {model.batch, 4, 16});
         return Tensors{reshape(groups - reduce(Reducer::max, groups, {2}, KeepDim::yes), x.shape()) * x};
       }},
      {"siblings", [](Model&, Tensor x) { return Tensors{exponential(x), x * x}; }},
      {"swapped halves",
       [](Model&, Tensor x) {
         return Tensors{concatenate({slice(x, 1, 32, 32), slice(x, 1, 0, 32)}, 1) * x};
       }},
      {"transposition", [](Model&, Tensor x) { return Tensors{transpose(x + x, 0, 1)}; }},
      {"product with an epilogue",
       [](Model& model, Tensor x) {
         return Tensors{exponential(batched_matmul(x, model.weight(64, 64))) + x};
       }},
  };
  for (const auto& c : cases) {
    CAPTURE(c.name);
    Model model;
    const Program program = model.scheduled(c.build(model, model.input({model.batch, 64})));
    CHECK(kernel_count(program) == 1);
    CHECK(arena_bytes(program).is(0));
  }
}

TEST_CASE("a value read from another row is finished first") {
  Model model;
  const Tensor rows = softmax(model.input({model.batch, 64}), 1);
  const Tensor totals = reduce(Reducer::sum, rows, {1}, KeepDim::no);
  const Tensor flipped =
      view(totals, totals.shape(), [&](const Index& i) { return Index{model.batch - 1 - i[0]}; });
  CHECK(kernel_count(model.scheduled({flipped})) == 2);
}

TEST_CASE("a cache is updated in place unless its old value is read later") {
  for (const bool reads_old_value : {false, true}) {
    Model model;
    const Tensor cache =
        model.builder.state(Bytes(std::string(size_t{128} * 64 * 4, '\0')), DType::f32, {128, 64}, "cache");
    const Tensor updated = write_through(cache, pick(cache, 0, 5), model.input({64}));
    model.graph.mutations.push_back({cache.id(), updated.id()});
    const Program program = model.scheduled({reads_old_value ? cache + updated : exponential(updated)});
    CHECK(arena_bytes(program).is(reads_old_value ? 128 * 64 * 4 : 0));
  }
}

TEST_CASE("layers take turns in the arena") {
  Model model;
  Tensor x = model.input({model.batch, 64});
  for (int layer = 0; layer < 8; ++layer) x = exponential(batched_matmul(x, model.weight(64, 64)));
  CHECK(to_string(arena_bytes(model.scheduled({x}))) == "512*batch");
}

TEST_CASE("an assumption is proved, guarded once on entry, or refused") {
  Model model;
  const Tensor x = model.input({model.batch, 6});
  reshape(x, {model.batch * 2, 3});
  reshape(x, {model.batch / 2, 12});
  reshape(x, {model.batch / 2, 4, 3});
  CHECK_THROWS_AS(x + model.input({model.batch, 5}), UserError);
  const Program program = model.scheduled({x});
  REQUIRE(program.entry.size() == 1);
  CHECK(to_string(std::get<prim::Guard>(program.entry[0].action).condition) == "batch == 2*(batch//2)");
}

}  // namespace
}  // namespace ingot
