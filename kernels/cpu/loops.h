// The loops and accumulators that generated kernels are built from.
#pragma once

#include "kernels/cpu/agreed_sizes.h"
#include "kernels/cpu/scattered.h"
#include "kernels/cpu/transpose.h"
#include "runtime/program.h"

#define INGOT_BODY __attribute__((always_inline))

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Calls body(position, span) for each vector of [begin, end), whose length is a multiple of `multiple`.
template <i64 multiple, int unroll, class Body>
INGOT_INLINE void for_each_vector(i64 begin, i64 end, Body body) {
  i64 position = begin;
  if constexpr (unroll > 1) {
    for (; position + unroll * lanes <= end; position += unroll * lanes) {
#pragma unroll
      for (int i = 0; i < unroll; ++i) body(position + i * lanes, Full{});
    }
  }
  if constexpr (unroll == 1 || multiple % (unroll * lanes) != 0) {
#pragma nounroll
    for (; position + lanes <= end; position += lanes) body(position, Full{});
  }
  if constexpr (multiple % lanes != 0) {
    if (position < end) body(position, Tail{end - position});
  }
}

// For [0, count), unrolled, so that a ColumnAccumulator stays in registers.
template <i64 count, class Body>
INGOT_INLINE void for_each_of_few_vectors(Body body) {
#pragma unroll
  for (i64 vector = 0; vector < count / lanes; ++vector) body(vector * lanes, Full{});
  if constexpr (count % lanes != 0) body(count / lanes * lanes, Tail{count % lanes});
}

// As for_each_vector, but if `aligns` a short first vector brings the others to where they can be streamed to
// `row`.
template <class T, class Body>
INGOT_INLINE void for_each_aligned_vector(const T* row, bool aligns, i64 begin, i64 end, Body body) {
  const i64 lead = aligns ? static_cast<i64>(-reinterpret_cast<u64>(row + begin) / sizeof(T) % lanes) : 0;
  i64 position = begin;
  i64 short_end = min(begin + lead, end);
#pragma nounroll
  while (true) {
    if (position < short_end) body(position, Tail{short_end - position});
    if (short_end == end) return;
    for (position = short_end; position + lanes <= end; position += lanes) body(position, Full{});
    short_end = end;
  }
}

// Starts to bring in what the next item needs, while this one computes.
INGOT_INLINE void fetch_ahead(const void* address) { __builtin_prefetch(address, 0, 2); }

// How many items make a piece of work worth handing to another thread, if each takes `cost` operations.
INGOT_INLINE i64 grain_for(f64 cost) {
  constexpr f64 worthwhile = 60000;
  return static_cast<i64>(worthwhile / (cost + 32)) + 1;
}

// A result this large would only push everything else out of the cache.
constexpr i64 streaming_bytes = i64{16} << 20;

template <class T, class Span>
INGOT_INLINE void store_or_stream(T* to, Vector<T> value, Span span, bool streams) {
  if (streams) {
    stream(to, value, span);
  } else {
    store(to, value, span);
  }
}

// Folds a row. Successive vectors go to different registers, so that none waits for the one before.
template <class Reducer, class T>
class RowAccumulator {
 public:
  INGOT_INLINE explicit RowAccumulator(T identity)
      : identity_(splat(identity)), ways_{identity_, identity_, identity_, identity_}, total_(identity_) {}

  template <class Span>
  INGOT_INLINE void add(Vector<T> value, Span span) {
    const Vector<T> next = Reducer::combine(ways_[0], select(live(span), value, identity_));
    ways_[0] = ways_[1];
    ways_[1] = ways_[2];
    ways_[2] = ways_[3];
    ways_[3] = next;
  }

  // Sets the terms so far aside, so that a long sum never adds a small number to a much larger one.
  INGOT_INLINE void cascade() {
    total_ = Reducer::combine(total_, merged());
    ways_[0] = ways_[1] = ways_[2] = ways_[3] = identity_;
  }

  INGOT_INLINE T result() const { return fold<Reducer>(Reducer::combine(total_, merged())); }

 private:
  INGOT_INLINE Vector<T> merged() const {
    return Reducer::combine(Reducer::combine(ways_[0], ways_[1]), Reducer::combine(ways_[2], ways_[3]));
  }

  Vector<T> identity_;
  Vector<T> ways_[4];
  Vector<T> total_;
};

// Folds each of the columns [begin, end), which are at most `most_columns`, or if `are_few` just those.
template <class Reducer, class T, int most_columns, bool cascades, bool are_few = false>
class ColumnAccumulator {
 public:
  INGOT_INLINE ColumnAccumulator(T identity, i64 begin, i64 end)
      : identity_(splat(identity)), begin_(begin), count_((end - begin + lanes - 1) / lanes) {
    for_each_place([&](i64 i) {
      parts_[i] = identity_;
      if constexpr (cascades) totals_[i] = identity_;
    });
  }

  INGOT_INLINE void add(i64 column, Vector<T> value) {
    Vector<T>& part = parts_[place_of(column)];
    part = Reducer::combine(part, value);
  }

  // Follows each term. Like RowAccumulator::cascade, but now and then.
  INGOT_INLINE void cascade() {
    if (++terms_ % 128 != 0) return;
    for_each_place([&](i64 i) {
      totals_[i] = Reducer::combine(totals_[i], parts_[i]);
      parts_[i] = identity_;
    });
  }

  INGOT_INLINE Vector<T> result(i64 column) const {
    const Vector<T> part = parts_[place_of(column)];
    if constexpr (cascades) return Reducer::combine(totals_[place_of(column)], part);
    return part;
  }

 private:
  INGOT_INLINE u64 place_of(i64 column) const {
    return static_cast<u64>(are_few ? column : column - begin_) / lanes;
  }

  template <class Visit>
  INGOT_INLINE void for_each_place(Visit visit) {
    if constexpr (are_few) {
      for_each_of_few_vectors<most_columns>([&](i64 column, auto) { visit(column / lanes); });
    } else {
      for (i64 i = 0; i < count_; ++i) visit(i);
    }
  }

  static constexpr int most_vectors = (most_columns + lanes - 1) / lanes;
  Vector<T> identity_;
  i64 begin_;
  i64 count_;
  u64 terms_ = 0;
  Vector<T> parts_[most_vectors];
  Vector<T> totals_[cascades ? most_vectors : 1];
};

// tile[row * tile_size + column] = from[column * stride + row]
template <class T>
void load_transposed(const T* from, i64 stride, i64 rows, i64 columns, T* tile) {
  const i64 full_rows = rows / lanes * lanes;
  const i64 full_columns = columns / lanes * lanes;
  for (i64 column = 0; column < full_columns; column += lanes) {
    for (i64 ahead = 0; ahead < tile_size; ahead += 64 / sizeof(T)) {
      for (i64 i = 0; i < lanes; ++i) fetch_ahead(from + (column + i) * stride + tile_size + ahead);
    }
    for (i64 row = 0; row < full_rows; row += lanes) {
      transpose_tile(from + column * stride + row, stride, tile + row * tile_size + column, tile_size);
    }
  }
  transpose_edges(from, stride, columns, rows, tile, tile_size);
}

// While a transposition fits in the caches, its tiles follow the result's rows, so that threads do not write
// beside each other. Beyond that they follow the operands' rows, and fetch ahead.
INGOT_INLINE bool are_tiles_far(i64 matrices, i64 down, i64 across) { return matrices * down * across > 128; }

// The number that tile `item` has when counted down the operands, if `item` counts across them.
INGOT_INLINE i64 along_operands(i64 item, i64 down, i64 across) {
  const i64 within = item % (down * across);
  return item - within + within % across * down + within / across;
}

// to[row * stride + column] = tile[column * tile_size + row]
template <class T>
void store_transposed(const T* tile, i64 rows, i64 columns, T* to, i64 stride, bool streams) {
  const i64 full_rows = rows / lanes * lanes;
  const i64 full_columns = columns / lanes * lanes;
  for (i64 row = 0; row < full_rows && full_columns > 0; row += lanes) {
    T* const first = to + row * stride;
    if (streams && (reinterpret_cast<u64>(first) | stride * sizeof(T)) % 64 == 0) {
      alignas(64) T band[lanes * tile_size];
      for (i64 j = 0; j < full_columns; j += lanes)
        transpose_tile(tile + j * tile_size + row, tile_size, band + j, tile_size);
      for (i64 i = 0; i < lanes; ++i) {
        for (i64 j = 0; j < full_columns; j += lanes)
          stream(raw(first + i * stride + j), load(raw(band + i * tile_size + j), Full{}), Full{});
      }
      continue;
    }
    for (i64 j = 0; j < full_columns; j += lanes) {
      for (i64 i = 0; i < lanes; ++i) fetch_ahead(first + (lanes + i) * stride + j);
      transpose_tile(tile + j * tile_size + row, tile_size, first + j, stride);
    }
  }
  transpose_edges(tile, tile_size, columns, rows, to, stride);
}

// The failed check of a kernel with the lowest number, and its value at the first point that was found.
class Failure {
 public:
  [[gnu::cold, gnu::noinline]] void record(int number, i64 shown) {
    while (__atomic_test_and_set(&is_locked_, __ATOMIC_ACQUIRE)) {
    }
    if (check < 0 || number < check) {
      check = number;
      value = shown;
    }
    __atomic_clear(&is_locked_, __ATOMIC_RELEASE);
  }

  int check = -1;
  i64 value = 0;

 private:
  bool is_locked_ = false;
};

// Runs a routine that several steps share, with this step's numbers after its arguments.
template <int argument_count, int number_count>
[[gnu::noinline]] bool run_with(rt::Routine routine, rt::Call* call, const rt::Slot* arguments,
                                const rt::Slot (&numbers)[number_count], int step) {
  rt::Slot all[argument_count + number_count];
  __builtin_memcpy(all, arguments, argument_count * sizeof(rt::Slot));
  __builtin_memcpy(all + argument_count, numbers, sizeof numbers);
  return routine(call, all, step);
}

// Private memory for each thread, or for each row where there are fewer of those.
class RowBuffers {
 public:
  INGOT_INLINE bool reserve(rt::Call* call, i64 rows, i64 bytes) {
    is_by_row_ = rows < call->threads;
    bytes_ = bytes;
    memory_ = rt::scratch(call, min<i64>(rows, call->threads) * bytes);
    return memory_ != nullptr;
  }
  INGOT_INLINE char* of(i64 first_row, int worker) const {
    return memory_ + (is_by_row_ ? first_row : worker) * bytes_;
  }

 private:
  char* memory_ = nullptr;
  i64 bytes_ = 0;
  bool is_by_row_ = false;
};

// What the threads of one launch share.
struct Closure {
  const rt::Slot* arguments;
  RowBuffers row_buffers;
  Failure* failure;
  i64 owners = 1;  // Of a scatter's buckets.
};

// Each owner reads all the rows' indices, and a wrong guess at whether a row is its own costs about as much
// as 64 columns do.
INGOT_INLINE i64 owners_for(const rt::Call* call, i64 rows, i64 columns) {
  const i64 owners = min<i64>(min<i64>(call->threads, scatter_buckets), rows * columns >> 16);
  return columns >= 16 && owners * columns >= 256 ? owners : 1;
}

// The buckets of the owners from `first` to before `end`.
class Buckets {
 public:
  INGOT_INLINE Buckets(i64 first, i64 end, i64 owners)
      : first_(first * scatter_buckets / owners), count_(end * scatter_buckets / owners - first_) {}
  INGOT_INLINE bool has(i64 bucket) const { return static_cast<u64>(bucket - first_) < count_; }

 private:
  i64 first_;
  u64 count_;
};

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
