// What the library's kernels share: ranges, strided matrices, and the way they use threads and scratch.
#pragma once

#include "kernels/cpu/library.h"
#include "kernels/cpu/vector.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

using Floats = Vec<f32>;

constexpr i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
constexpr i64 greater(i64 a, i64 b) { return a > b ? a : b; }
constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

struct Range {
  i64 begin, end;
  [[nodiscard]] constexpr i64 size() const { return end - begin; }
};

// The range of at most `length` items that starts at `begin` and stays below `limit`.
constexpr Range clipped(i64 begin, i64 length, i64 limit) { return {begin, lesser(begin + length, limit)}; }

// Cuts [0, size) into `parts` nearly equal ranges that start at multiples of `unit`.
struct Split {
  i64 size, unit, parts;

  static constexpr Split at_most(i64 longest, i64 size, i64 unit) {
    return {size, unit, greater(1, ceil_div(ceil_div(size, unit), greater(1, longest / unit)))};
  }
  [[nodiscard]] constexpr i64 units() const { return ceil_div(size, unit); }
  [[nodiscard]] constexpr i64 longest() const { return ceil_div(units(), parts) * unit; }
  constexpr Range operator[](i64 part) const {
    if (parts == 1) return {0, size};
    return {part * units() / parts * unit, lesser((part + 1) * units() / parts * unit, size)};
  }
};

// Element (row, column) is at data[row * row_stride + column * column_stride].
struct Strided {
  const f32* data;
  i64 row_stride, column_stride;

  [[nodiscard]] Strided from(i64 row, i64 column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  [[nodiscard]] Strided transposed() const { return {data, column_stride, row_stride}; }
};

// The matrix in the last two dimensions of `view`.
inline Strided matrix_at(const View<const f32>& view, i64 outer, i64 inner) {
  return {view.data + outer * view.strides[0] + inner * view.strides[1], view.strides[2], view.strides[3]};
}

// A reference to a lambda that outlives it.
template <class Signature>
class Callback;
template <class Returned, class... Arguments>
class Callback<Returned(Arguments...)> {
 public:
  template <class Function>
  Callback(const Function& function)  // NOLINT(google-explicit-constructor)
      : closure_(&function), call_([](const void* closure, Arguments... arguments) {
          return (*static_cast<const Function*>(closure))(arguments...);
        }) {}
  Returned operator()(Arguments... arguments) const { return call_(closure_, arguments...); }

 private:
  const void* closure_;
  Returned (*call_)(const void*, Arguments...);
};

// Calls `body(i, span)` for whole vectors and then for the tail of [0, count).
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(i64 count, const Body& body) {
  i64 i = 0;
  for (; i + lanes <= count; i += lanes) body(i, Full{});
  if (i < count) body(i, Tail{count - i});
}

// Any count will do. The other lanes are zero.
template <class T>
INGOT_INLINE Vec<T> load_up_to(const T* from, i64 count) {
  return count >= lanes ? load_all(from) : load_some(from, live(Tail{count}));
}

template <class T>
void copy_floats(const T* from, i64 count, T* to) {
  for_each_vector(count, [&](i64 i, auto span) { store(to + i, load(from + i, span), span); });
}

inline void fill_floats(f32 value, i64 count, f32* to) {
  for_each_vector(count, [&](i64 i, auto span) { store(to + i, Floats(value), span); });
}

// The last vector may run over the range's end.
INGOT_INLINE void clear_vectors(f32* row, Range xs) {
  Floats zeros{};
  asm("" : "+m"(zeros));  // Or else this becomes a call of memset.
#pragma nounroll
  for (i64 x = xs.begin; x < xs.end; x += lanes) store(row + x, zeros, Full{});
}

// Writes `rows` dense rows of `columns` elements, `to_stride` apart.
void copy_matrix(const Strided& from, i64 rows, i64 columns, f32* to, i64 to_stride);

// Rounds a buffer's length so that the next buffer starts on a cache line.
constexpr i64 line_floats = 16;
constexpr i64 whole_lines(i64 floats) { return round_up(floats, line_floats); }

// How many threads repay their start, for work that takes as long as `multiply_adds` at the full rate.
i64 useful_threads(const rt::Call* call, f64 multiply_adds);

// Independent tasks, each of which has `buffer_floats` of scratch to itself while it runs. A buffer's first
// line is zero for its first task, and a later task finds the buffer as the one before left it.
struct Tasks {
  i64 count;
  i64 threads;
  i64 buffer_floats;
  i64 shared_floats = 0;  // The start of the scratch block, which the caller keeps for itself.
};

// The scratch block for `tasks`, or null if the call has failed. Asking again gives the same block.
f32* scratch_for(rt::Call* call, const Tasks& tasks);

bool run_tasks(rt::Call* call, const Tasks& tasks, Callback<void(i64 task, f32* buffer)> run);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
