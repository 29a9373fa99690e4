// LSTM, GRU and RNN. The usual forms go to the recurrence kernels, and the others become loops.
#include "compiler/ops/layers/recurrent.h"

#include <algorithm>
#include <cmath>

#include "compiler/frontends/onnx/operators/quantisation.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/products.h"
#include "compiler/support/text.h"

namespace ingot::onnx {
namespace {

class Layer {
 public:
  // The weights are [directions, gates * width, features].
  Layer(const Call& call, Cell cell, Tensor input_weights, Tensor hidden_weights, bool quantises = false)
      : call_(call),
        cell_(cell),
        is_batch_first_(call.flag("layout")),
        quantises_(quantises),
        width_(hidden_weights.size(2)) {
    call.ignore({"hidden_size"});
    const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
    const int directions = direction == "bidirectional" ? 2 : 1;
    read_options(directions);
    const Tensor x = time_first(call.floats(0, 3, 3));
    const Expr gates = gate_count(cell) * width_;
    require_shape(input_weights, {directions, gates, x.size(2)}, "W");
    require_shape(hidden_weights, {directions, gates, width_}, "R");
    const auto or_zeros = [&](size_t position, const Shape& shape) {
      if (!call.has(position)) return zeros(call.builder(), shape, x.dtype());
      const Tensor given =
          shape.size() == 3 ? time_first(call.tensor(position, 3, 3)) : call.tensor(position);
      require_shape(given, shape, fmt::format("input {}", position));
      require_same_type(x, given);
      return given;
    };
    const Tensor biases = or_zeros(3, {directions, 2 * gates});
    if (cell == Cell::lstm && call.has(7)) peepholes_ = or_zeros(7, {directions, 3 * width_});
    for (int way = 0; way < directions; ++way) {
      const auto bias = [&](int half) {
        return reordered(slice(pick(biases, 0, way), 0, half * gates, gates));
      };
      Pass pass{linear(as_operand(x), reordered(pick(input_weights, 0, way)), bias(0)),
                reordered(pick(hidden_weights, 0, way)),
                bias(1),
                {}};
      pass.is_backward = way == 1 || direction == "reverse";
      for (int part = 0; part < state_count(cell); ++part)
        pass.state.push_back(pick(or_zeros(5 + part, {directions, x.size(1), width_}), 0, way));
      passes_.push_back(pass);
    }
  }

  Tensors results() const {
    Tensors all = run();
    const Tensor outputs = reshape(all[0], {all[0].size(0), all[0].size(1), passes_.size(), width_});
    all[0] = is_batch_first_ ? transpose(outputs, 0, 1) : transpose(outputs, 1, 2);
    for (size_t part = 1; part < all.size(); ++part) all[part] = time_first(all[part]);
    return all;
  }

 private:
  void read_options(int directions) {
    expect(!call_.flag("input_forget"), "input_forget is not supported");
    clip_ = call_.number("clip", infinity);
    resets_first_ = cell_ == Cell::gru && !call_.flag("linear_before_reset");
    const Attribute* named = call_.find("activations");
    if (named == nullptr || named->texts.empty()) return;
    if (cell_ == Cell::tanh && named->texts[0] == "Relu") cell_ = Cell::relu;
    const Names usual = cell_ == Cell::lstm  ? Names{"Sigmoid", "Tanh", "Tanh"}
                        : cell_ == Cell::gru ? Names{"Sigmoid", "Tanh"}
                                             : Names{cell_ == Cell::relu ? "Relu" : "Tanh"};
    for (size_t i = 0; i < std::min(named->texts.size(), usual.size() * directions); ++i) {
      if (named->texts[i] != usual[i % usual.size()])
        throw UserError("the activation {} is not supported in this place", printable(named->texts[i]));
    }
  }

  Tensor time_first(Tensor x) const { return is_batch_first_ ? transpose(x, 0, 1) : x; }

  Tensor as_operand(Tensor x) const { return quantises_ ? rounded_to_bytes(x) : x; }

  // From ONNX's order of gates to that of `advance`.
  Tensor reordered(Tensor x) const {
    const Exprs sources = cell_ == Cell::lstm  ? Exprs{0, 2, 3, 1}
                          : cell_ == Cell::gru ? Exprs{1, 0, 2}
                                               : Exprs{0};
    Tensors gates;
    for (const Expr source : sources) gates.push_back(slice(x, 0, source * width_, width_));
    return concatenate(gates, 0);
  }

  // The outputs, and then the parts of the last state.
  Tensors run() const {
    Builder& builder = call_.builder();
    const Tensor inputs = passes_[0].inputs;
    const auto in_a_list = [](Recurrence found) {
      found.state.insert(found.state.begin(), found.outputs);
      return found.state;
    };
    const auto by_kernel = [&] { return in_a_list(recur(cell_, passes_)); };
    const bool is_usual = !peepholes_ && !resets_first_ && std::isinf(clip_) && !quantises_;
    if (!call_.has(4)) return is_usual ? by_kernel() : by_steps({});
    const Tensor lengths = call_.tensor(4);
    expect_indices(lengths);
    require_shape(lengths, {inputs.size(1)}, "sequence_lens");
    check_indices(lengths, inputs.size(0) + 1, Negative::refused);
    if (!is_usual) return by_steps(lengths);
    const Tensor are_full =
        builder.reduce(Reducer::min, {}, lengths.shape(), [&](const Index&, const Index& i) {
          return cast(lengths.at(i), DType::i64) == cast(inputs.size(0), DType::i64);
        });
    return builder.cond(builder.item(are_full, "all_lengths_are_full"), by_kernel,
                        [&] { return in_a_list(recur_unevenly(cell_, passes_, cast(lengths, DType::i64))); });
  }

  Tensors by_steps(std::optional<Tensor> lengths) const {
    std::vector<Tensors> parts(1 + state_count(cell_));
    for (size_t way = 0; way < passes_.size(); ++way) {
      const Tensors found = step_through(way, lengths);
      parts[0].push_back(found.back());
      for (size_t part = 1; part < parts.size(); ++part) parts[part].push_back(unsqueeze(found[part - 1], 0));
    }
    Tensors all;
    for (const Tensors& part : parts) all.push_back(concatenate(part, all.empty() ? 2 : 0));
    return all;
  }

  // Past a row's length, its state stays and its outputs are zero.
  Tensors step_through(size_t way, std::optional<Tensor> lengths) const {
    Builder& builder = call_.builder();
    const Pass& pass = passes_[way];
    const Expr length = pass.inputs.size(0);
    const Shape shape = pass.state[0].shape();
    Tensors initial = pass.state;
    initial.push_back(zeros(builder, inserted(shape, 0, length), pass.inputs.dtype()));
    return repeat_steps(length, initial, [&](Expr step, const Tensors& carried) {
      const Expr time = pass.is_backward ? length - 1 - step : step;
      const auto is_live = [&](const Index& i) {
        return lengths ? cast(time, DType::i64) < cast(lengths->at({i[0]}), DType::i64) : boolean(true);
      };
      Tensors next = advanced(way, pick(pass.inputs, 0, time), carried);
      const Tensor output = next[0];
      for (size_t part = 0; part < next.size(); ++part)
        next[part] = builder.map(
            shape, [&](const Index& i) { return select(is_live(i), next[part].at(i), carried[part].at(i)); });
      next.push_back(builder.scatter(carried.back(), shape, {.is_unique = true}, [&](const Index& i) {
        return Write{inserted(i, 0, time), output.at(i), is_live(i)};
      }));
      return next;
    });
  }

  Tensors advanced(size_t way, Tensor inputs, const Tensors& state) const {
    const Pass& pass = passes_[way];
    const Tensor hidden = linear(as_operand(state[0]), pass.weight, pass.bias);
    const auto share = [&](Tensor gates, int gate, const Index& i) {
      return widen(gates.at({i[0], gate * width_ + i[1]}));
    };
    const auto clipped = [&](Expr sum) { return std::isinf(clip_) ? sum : max(min(sum, clip_), -clip_); };
    const auto gate = [&](int number, const Index& i) {
      return share(inputs, number, i) + share(hidden, number, i);
    };
    const auto next = [&](const Element& element) {
      return call_.builder().map(state[0].shape(),
                                 [&](const Index& i) { return cast(element(i), inputs.dtype()); });
    };
    if (cell_ == Cell::lstm) {
      const auto opened = [&](int number, int peephole, Tensor memory, const Index& i) {
        if (!peepholes_) return sigmoid(clipped(gate(number, i)));
        return sigmoid(clipped(gate(number, i) +
                               widen(peepholes_->at({way, peephole * width_ + i[1]})) * widen(memory.at(i))));
      };
      const Tensor memory = next([&](const Index& i) {
        return opened(1, 2, state[1], i) * widen(state[1].at(i)) +
               opened(0, 0, state[1], i) * tanh(clipped(gate(2, i)));
      });
      return {next([&](const Index& i) { return opened(3, 1, memory, i) * tanh(widen(memory.at(i))); }),
              memory};
    }
    if (cell_ != Cell::gru)
      return {next([&](const Index& i) {
        return cell_ == Cell::relu ? relu(clipped(gate(0, i))) : tanh(clipped(gate(0, i)));
      })};
    const auto last_gate = [&](Tensor x, int axis) { return slice(x, axis, 2 * width_, width_); };
    const Tensor reset = next([&](const Index& i) { return sigmoid(clipped(gate(0, i))); });
    const Tensor recalled =
        resets_first_ ? linear(reset * state[0], last_gate(pass.weight, 0), last_gate(pass.bias.value(), 0))
                      : reset * last_gate(hidden, 1);
    return {next([&](const Index& i) {
      const Expr candidate = tanh(clipped(share(inputs, 2, i) + widen(recalled.at(i))));
      return fma(widen(state[0].at(i)) - candidate, sigmoid(clipped(gate(1, i))), candidate);
    })};
  }

  const Call& call_;
  Cell cell_;
  bool is_batch_first_, quantises_, resets_first_ = false;
  Expr width_;
  double clip_ = infinity;
  std::optional<Tensor> peepholes_;
  std::vector<Pass> passes_;
};

// The weights are bytes, [directions, features, gates * width]. The input, and the state at each step, are
// quantised by their range.
Tensors quantised_lstm(const Call& call) {
  const auto weights = [&](size_t position, size_t scale) {
    const auto parameter = [&](size_t at) {
      const Tensor given = call.tensor(at, 1, 2);
      return unsqueeze(given.rank() == 1 ? unsqueeze(given, 1) : given, 1);
    };
    return transpose(dequantised(call.tensor(position, 3, 3), parameter(scale), parameter(scale + 1)), 1, 2);
  };
  return Layer(call, Cell::lstm, weights(1, 8), weights(2, 10), /*quantises=*/true).results();
}

}  // namespace

void add_recurrent(Registry& registry) {
  for (const auto& [name, cell] : {std::pair{"LSTM", Cell::lstm}, {"GRU", Cell::gru}, {"RNN", Cell::tanh}}) {
    registry.add(name, [kind = cell](const Call& call) {
      return Layer(call, kind, call.floats(1, 3, 3), call.floats(2, 3, 3)).results();
    });
  }
  registry.add("com.microsoft.DynamicQuantizeLSTM", quantised_lstm);
}

}  // namespace ingot::onnx
