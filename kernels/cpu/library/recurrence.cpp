// All steps of a recurrent layer. A block of the product holds every gate of its units, so their next state
// is computed while it is in the cache, and threads meet once in a step, or never.
#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/tile.h"
#include "kernels/cpu/math.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 most_block_rows = 72, block_panels = 24;
constexpr i64 block_stride = (block_panels + 1) * panel_width;  // An odd number of lines.
constexpr i64 cached_weights = 192 * 1024;                      // So many stay in any core's L2.
constexpr i64 longest_sum = 4096;

INGOT_INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exp(-x)); }

// Where one row's step reads and writes, from its first unit on.
struct Row {
  const f32 *inputs, *bias, *carried;
  f32 *output, *memory;
};

template <Cell cell>
void advance(const Row row, const f32* sums, Range units, i64 width) {
  for_each_vector(units.size(), [&](i64 i, auto span) {
    const i64 unit = units.begin + i;
    const f32* own = sums + i / panel_width * gate_count(cell) * panel_width + i % panel_width;
    const auto input = [&](int gate) { return load(row.inputs + gate * width + unit, span); };
    const auto hidden = [&](int gate) {
      return load_all(own + gate * panel_width) + load(row.bias + gate * width + unit, span);
    };
    const auto gate = [&](int number) { return input(number) + hidden(number); };
    Floats output;
    if constexpr (cell == Cell::lstm) {
      const Floats memory =
          fma(sigmoid(gate(1)), load(row.carried + unit, span), sigmoid(gate(0)) * tanh(gate(2)));
      store(row.memory + unit, memory, span);
      output = sigmoid(gate(3)) * tanh(memory);
    } else if constexpr (cell == Cell::gru) {
      const Floats candidate = tanh(input(2) + sigmoid(gate(0)) * hidden(2));
      output = fma(load(row.carried + unit, span) - candidate, sigmoid(gate(1)), candidate);
    } else {
      output = cell == Cell::tanh ? tanh(gate(0)) : max(gate(0), Floats{});
    }
    store(row.output + unit, output, span);
  });
}

class Steps {
 public:
  explicit Steps(const RecurrentLayer& layer)
      : layer_(layer),
        gates_(gate_count(layer.cell)),
        products_{layer.pass_count, layer.batch, layer.width, gates_ * round_up(layer.width, panel_width)},
        depth_(sliced_for_cache(layer.width, products_)) {
    depth_.slice = lesser(depth_.slice, longest_sum);
  }

  // Where the weights are few, a thread keeps some rows to itself. Else it keeps some units.
  bool run(rt::Call* call) const {
    const i64 threads = useful_threads(call, products_.work() * static_cast<f64>(layer_.time));
    const i64 threads_in_step = useful_threads(call, products_.work());
    const i64 tiles = layer_.pass_count * ceil_div(layer_.batch, tile_rows);
    const bool are_few = products_.depth * products_.columns <= cached_weights;
    const bool keeps_rows = threads_in_step <= layer_.pass_count || (are_few && tiles >= threads_in_step);
    return keeps_rows ? run_by_rows(call, threads) : run_by_units(call, threads_in_step);
  }

 private:
  bool run_by_rows(rt::Call* call, i64 threads) const {
    const i64 parts = lesser(layer_.batch, ceil_div(threads, layer_.pass_count));
    const Split rows{layer_.batch, 1, greater(parts, ceil_div(layer_.batch, most_block_rows))};
    const i64 count = layer_.pass_count * rows.parts;
    const auto run_all_steps = [&](i64 task, f32* sums) {
      constexpr i64 steps_per_poll = 64;
      for (i64 step = 0; step < layer_.time; ++step) {
        if ((step + 1) % steps_per_poll == 0 && !rt::keep_going_in_kernel(call)) return;
        compute(task / rows.parts, step, rows[task % rows.parts], {0, layer_.width}, sums);
      }
    };
    return run_tasks(call, {count, lesser(threads, count), rows.longest() * block_stride}, run_all_steps) &&
           rt::keep_going_in_kernel(call);
  }

  bool run_by_units(rt::Call* call, i64 threads) const {
    const i64 sharers = ceil_div(threads, layer_.pass_count);
    const Split units{layer_.width, panel_width, lesser(sharers, ceil_div(layer_.width, panel_width))};
    const i64 row_parts = lesser(sharers / units.parts, ceil_div(layer_.batch, tile_rows));
    const Split rows{layer_.batch, tile_rows,
                     greater(row_parts, Split::at_most(most_block_rows, layer_.batch, tile_rows).parts)};
    const i64 count = layer_.pass_count * units.parts * rows.parts;
    for (i64 step = 0; step < layer_.time; ++step) {
      const auto run_step = [&](i64 task, f32* sums) {
        const i64 part = task / rows.parts;
        compute(part / units.parts, step, rows[task % rows.parts], units[part % units.parts], sums);
      };
      if (!run_tasks(call, {count, lesser(threads, count), rows.longest() * block_stride}, run_step) ||
          !rt::keep_going(call))
        return false;
    }
    return true;
  }

  // Every other step takes the blocks backward, and so begins with the weights that are still in the cache.
  void compute(i64 pass_number, i64 step, Range rows, Range units, f32* sums) const {
    const RecurrentPass& pass = layer_.passes[pass_number];
    const i64 width = layer_.width, output_stride = layer_.pass_count * width;
    const i64 time = pass.is_backward ? layer_.time - 1 - step : step;
    f32* const outputs = layer_.outputs + time * layer_.batch * output_stride + pass_number * width;
    const i64 to_previous = (pass.is_backward ? layer_.batch : -layer_.batch) * output_stride;
    const Operand hidden =
        step == 0 ? Operand{pass.hidden, width} : Operand{outputs + to_previous, output_stride};
    const i64 block_units = block_panels / gates_ * panel_width, blocks = ceil_div(units.size(), block_units);
    for (i64 turn = 0; turn < blocks; ++turn) {
      const i64 number = step % 2 == 0 ? turn : blocks - 1 - turn;
      const Range block = clipped(units.begin + number * block_units, block_units, units.end);
      const Range columns{gates_ * block.begin, gates_ * round_up(block.end, panel_width)};
      const Operand weights = packed_part(pass.packed, width, {0, width}, columns);
      const f32* upcoming = weights.data + (step % 2 == 0 ? 1 : -1) * block_units * gates_ * width;
      multiply_strips(multiply_strip<Operands::packed>,
                      {{hidden.data + rows.begin * hidden.stride, hidden.stride},
                       weights,
                       depth_,
                       {0, rows, columns, sums, block_stride},
                       false,
                       upcoming});
      for (i64 i = rows.begin; i < rows.end; ++i) {
        Row row{.inputs = pass.inputs + time * pass.time_stride + i * pass.row_stride,
                .bias = pass.bias,
                .carried = hidden.data + i * hidden.stride,
                .output = outputs + i * output_stride};
        if (layer_.cell == Cell::lstm) {
          row.memory = layer_.memory + (pass_number * layer_.batch + i) * width;
          row.carried = step == 0 ? pass.memory + i * width : row.memory;
        }
        advance_row(row, sums + (i - rows.begin) * block_stride, block);
      }
    }
  }

  void advance_row(const Row& row, const f32* sums, Range units) const {
    switch (layer_.cell) {
      case Cell::lstm: return advance<Cell::lstm>(row, sums, units, layer_.width);
      case Cell::gru: return advance<Cell::gru>(row, sums, units, layer_.width);
      case Cell::tanh: return advance<Cell::tanh>(row, sums, units, layer_.width);
      case Cell::relu: return advance<Cell::relu>(row, sums, units, layer_.width);
    }
  }

  const RecurrentLayer& layer_;
  i64 gates_;
  Products products_;  // Of one step.
  Depth depth_;
};

}  // namespace

bool recur(rt::Call* call, const RecurrentLayer& layer) { return layer.batch == 0 || Steps(layer).run(call); }

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
