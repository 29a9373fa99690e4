// If, Loop and Scan.
#include <algorithm>

#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/shapes/rearranging.h"

namespace ingot::onnx {
namespace {

Values branches(const Call& call) {
  Builder& builder = call.builder();
  const Expr condition = cast(call.scalar(0), DType::boolean);
  const Subgraph &then_branch = call.graph("then_branch"), &else_branch = call.graph("else_branch");
  const auto run = [&](const Subgraph& branch) { return call.environment().run(branch, {}); };
  if (condition.is_constant()) return run(condition.is_true() ? then_branch : else_branch);

  // A rank cannot change between calls. Exporters branch so to squeeze a size only if it is 1, which it is.
  struct RanksDiffer : std::exception {};
  try {
    Tensors first;
    return values_of(builder.cond(
        condition, [&] { return first = tensors_of(run(then_branch)); },
        [&] {
          Tensors second = tensors_of(run(else_branch));
          if (!std::ranges::equal(first, second, {}, &Tensor::rank, &Tensor::rank)) throw RanksDiffer();
          return second;
        }));
  } catch (const RanksDiffer&) {
    builder.require(condition, with_symbols("the results of an If differ in rank, so it is compiled for " +
                                                to_string(condition),
                                            condition));
    return run(then_branch);
  }
}

// From a step's number and the carried values, the next of those and then the values to stack.
using Step = std::function<Tensors(Expr number, const Tensors& carried)>;

// What a step gives when nothing is known of its arguments but their shapes. What it stacks has the sizes
// of the first step.
Tensors any_step(Builder& builder, const Tensors& initial, const Step& step) {
  const Expr number = symbol("step", DType::index, {.low = 0});
  Tensors results;
  Block discarded;
  builder.build_into(discarded, [&] {
    Tensors carried;
    for (const Tensor each : initial)
      carried.push_back(builder.append(prim::Placeholder{}, each.shape(), each.dtype()));
    results = step(number, carried);
  });
  expect(results.size() >= initial.size(), "the body has too few outputs");
  for (size_t i = initial.size(); i < results.size(); ++i) {
    Shape shape = results[i].shape();
    for (Expr& size : shape) {
      size = substitute(size, Exprs{number}, Exprs{0});
      for (const Expr part : collect(size, Op::symbol))
        expect(part.id() < number.id(), "the sizes of a stacked output must not depend on data");
    }
    results[i] = zeros(builder, shape, results[i].dtype());
  }
  return results;
}

// `sample` is from `any_step`.
Tensors stack_steps(Expr count, Tensors values, const Tensors& sample, const Step& step) {
  if (sample.empty()) return {};
  Builder& builder = sample[0].builder();
  const auto carried_count = std::ssize(values);
  for (size_t i = values.size(); i < sample.size(); ++i)
    values.push_back(zeros(builder, inserted(sample[i].shape(), 0, count), sample[i].dtype()));
  return repeat_steps(count, values, [&](Expr number, const Tensors& before) {
    Tensors next = step(number, {before.begin(), before.begin() + carried_count});
    for (size_t i = carried_count; i < next.size(); ++i) {
      const Tensor row = next[i];
      require_shape(row, without(before[i].shape(), 0), "a stacked output");
      next[i] = builder.scatter(before[i], row.shape(), {.is_unique = true}, [&](const Index& place) {
        return Write{inserted(place, 0, number), row.at(place)};
      });
    }
    return next;
  });
}

// The first value is whether to go on. Gives the last values, and then the number of steps.
Tensors while_true(Expr most, Tensors values, const Step& step) {
  Builder& builder = values[0].builder();
  values.push_back(zeros(builder, {}, DType::i64));
  const auto goes_on = [&](Expr number, const Tensors& carried) {
    return builder.item(carried[0], "goes_on") && number < most;
  };
  return builder.loop(values, goes_on, [&](Expr number, const Tensors& carried) {
    Tensors next = step(number, {carried.begin(), carried.end() - 1});
    next.resize(carried.size() - 1);
    next.push_back(full(builder, {}, number + 1));
    return next;
  });
}

// A loop that may end early and stacks outputs runs twice: first to count its steps.
Tensors loop(const Call& call) {
  Builder& builder = call.builder();
  expect(call.has(0) || call.has(1), "the loop has no end");
  const Expr most = call.has(0) ? call.size(0) : Expr(Interval::highest);
  const Tensor yes = full(builder, {}, boolean(true));
  const auto truth = [](Tensor x) { return reshape(cast(x, DType::boolean), {}); };
  Tensors initial = call.tensors(2);
  initial.insert(initial.begin(), call.has(1) ? truth(call.tensor(1)) : yes);
  const Subgraph& body = call.graph("body");
  const auto is_true = [&](Tensor x) { return call.known(x).value_or(Exprs{boolean(false)})[0].is_true(); };
  const Step step = [&](Expr number, Tensors carried) {
    carried[0] = yes;
    carried.insert(carried.begin(), full(builder, {}, number));
    Tensors next = tensors_of(call.environment().run(body, values_of(carried)));
    expect(!next.empty(), "the body has too few outputs");
    next[0] = call.has(1) ? truth(next[0]) : yes;
    return next;
  };
  const Tensors sample = any_step(builder, initial, step);
  Tensors results;
  if (call.has(0) && is_true(initial[0]) && is_true(sample[0])) {
    results = stack_steps(max(most, 0), initial, sample, step);
  } else {
    results = while_true(most, initial, step);
    const Tensor count = results.back();
    results.pop_back();
    if (sample.size() > initial.size())
      results = stack_steps(builder.item(count, "steps", {.low = 0}), initial, sample, step);
  }
  return {results.begin() + 1, results.end()};
}

Tensors scan_over(const Call& call) {
  expect(call.opset() >= 9, "it is supported from opset 9");
  const Tensors inputs = call.tensors();
  const int64_t scanned_count = call.count("num_scan_inputs");
  expect(scanned_count <= std::ssize(inputs), "there are too few inputs");
  const Tensors initial(inputs.begin(), inputs.end() - scanned_count);
  Tensors scanned(inputs.end() - scanned_count, inputs.end());
  const auto input_axes = call.integers("scan_input_axes", scanned.size(), 0);
  const auto input_ways = call.integers("scan_input_directions", scanned.size(), 0);
  for (size_t i = 0; Tensor & x : scanned) {
    expect_rank(x, 1, any_rank, "a scanned input");
    x = move_axis(x, wrap_axis(input_axes[i], x.rank()), 0);
    call.builder().require_equal(x.size(0), scanned[0].size(0), "the lengths of the scanned inputs");
    if (input_ways[i++] != 0) x = flipped(x, {0});
  }
  const Step step = [&](Expr number, Tensors carried) {
    for (const Tensor x : scanned) carried.push_back(pick(x, 0, number));
    return tensors_of(call.environment().run(call.graph("body"), values_of(carried)));
  };
  Tensors results = stack_steps(scanned[0].size(0), initial, any_step(call.builder(), initial, step), step);
  const size_t stacked_count = results.size() - initial.size();
  const auto output_axes = call.integers("scan_output_axes", stacked_count, 0);
  const auto output_ways = call.integers("scan_output_directions", stacked_count, 0);
  for (size_t i = 0; i < stacked_count; ++i) {
    Tensor& x = results[initial.size() + i];
    x = move_axis(output_ways[i] != 0 ? flipped(x, {0}) : x, 0, wrap_axis(output_axes[i], x.rank()));
  }
  return results;
}

}  // namespace

void add_control_flow(Registry& registry) {
  registry.add("If", branches);
  registry.add("Loop", loop);
  registry.add("Scan", scan_over);
}

}  // namespace ingot::onnx
