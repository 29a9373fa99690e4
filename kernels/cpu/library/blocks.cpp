// Copying and transposing matrices, and spreading tasks over threads.
#include "kernels/cpu/library/blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

using Four [[gnu::aligned(4)]] = Lanes<f32, 4>;
using Eight [[gnu::aligned(4)]] = Lanes<f32, 8>;

// Turns eight lines of four elements into four lines of eight. Loading the halves apart saves the shuffles
// that cross them, which are the slow ones.
void transpose_8_by_4(const f32* from, i64 from_stride, f32* to, i64 to_stride) {
  Eight lines[4];
  for (i64 i = 0; i < 4; ++i) {
    lines[i] = __builtin_shufflevector(*reinterpret_cast<const Four*>(from + i * from_stride),
                                       *reinterpret_cast<const Four*>(from + (i + 4) * from_stride), 0, 1, 2,
                                       3, 4, 5, 6, 7);
  }
  const auto write = [&](i64 line, Eight a, Eight b) {
    *reinterpret_cast<Eight*>(to + line * to_stride) =
        __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
    *reinterpret_cast<Eight*>(to + (line + 1) * to_stride) =
        __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
  };
  const auto low = [](Eight a, Eight b) { return __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13); };
  const auto high = [](Eight a, Eight b) {
    return __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
  };
  write(0, low(lines[0], lines[1]), low(lines[2], lines[3]));
  write(2, high(lines[0], lines[1]), high(lines[2], lines[3]));
}

// For at least 4 rows and 8 columns. The last step in each direction overlaps the one before it.
void copy_transposed(const Strided& from, i64 rows, i64 columns, f32* to, i64 to_stride) {
  for (i64 j = 0; j < columns; j += 8) {
    const i64 column = lesser(j, columns - 8);
    for (i64 i = 0; i < rows; i += 4) {
      const i64 row = lesser(i, rows - 4);
      transpose_8_by_4(from.data + row + column * from.column_stride, from.column_stride,
                       to + row * to_stride + column, to_stride);
    }
  }
}

i64 buffer_count(const rt::Call* call, const Tasks& tasks) { return tasks.threads > 1 ? call->threads : 1; }

}  // namespace

void copy_matrix(const Strided& from, i64 rows, i64 columns, f32* to, i64 to_stride) {
  const Strided source = from;  // Stores cannot alias a copy.
  if (source.column_stride == 1) {
    for (i64 i = 0; i < rows; ++i) copy_floats(source.from(i, 0).data, columns, to + i * to_stride);
  } else if (source.row_stride == 1 && rows >= 4 && columns >= 8) {
    copy_transposed(source, rows, columns, to, to_stride);
  } else {
    for (i64 i = 0; i < rows; ++i) {
#pragma clang loop vectorize(disable) unroll(disable)
      for (i64 j = 0; j < columns; ++j) to[i * to_stride + j] = *source.from(i, j).data;
    }
  }
}

i64 useful_threads(const rt::Call* call, f64 multiply_adds) {
  constexpr f64 least_share = 20'000.0 * lanes;  // About three microseconds.
  const f64 shares = multiply_adds / least_share;
  return shares >= call->threads ? call->threads : greater(1, static_cast<i64>(shares));
}

f32* scratch_for(rt::Call* call, const Tasks& tasks) {
  const i64 floats =
      whole_lines(tasks.shared_floats) + buffer_count(call, tasks) * whole_lines(tasks.buffer_floats);
  return reinterpret_cast<f32*>(rt::scratch(call, floats * static_cast<i64>(sizeof(f32))));
}

bool run_tasks(rt::Call* call, const Tasks& tasks, Callback<void(i64, f32*)> run) {
  f32* scratch = scratch_for(call, tasks);
  if (scratch == nullptr) return false;
  const struct Closure {
    Callback<void(i64, f32*)> run;
    f32* buffers;
    i64 buffer_floats;
    rt::Call* call;
    mutable bool is_cancelled = false;
  } closure{run, scratch + whole_lines(tasks.shared_floats), whole_lines(tasks.buffer_floats), call};
  for (i64 worker = 0; worker < buffer_count(call, tasks) && tasks.buffer_floats > 0; ++worker) {
    f32* first_line = closure.buffers + worker * closure.buffer_floats;
    fill_floats(0, line_floats, first_line);
  }
  const rt::Task piece = [](const void* erased, i64 begin, i64 end, int worker) {
    const auto& self = *static_cast<const Closure*>(erased);
    constexpr i64 tasks_per_poll = 4;
    for (i64 task = begin; task < end && !__atomic_load_n(&self.is_cancelled, __ATOMIC_RELAXED); ++task) {
      self.run(task, self.buffers + worker * self.buffer_floats);
      if ((task + 1) % tasks_per_poll == 0 && !rt::keep_going_in_kernel(self.call))
        __atomic_store_n(&self.is_cancelled, true, __ATOMIC_RELAXED);
    }
  };
  if (tasks.threads == 1) {
    piece(&closure, 0, tasks.count, 0);
  } else {
    const i64 grain = tasks.threads < call->threads ? tasks.count / tasks.threads : 1;
    if (!rt::parallel_for(call, tasks.count, greater(1, grain), piece, &closure)) return false;
  }
  return !closure.is_cancelled;
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
