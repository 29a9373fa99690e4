// Running sums, products and extremes along dense rows of any length, reading and writing each element once.
//
// All rows are taken as one sequence, which starts anew wherever an element's column is 0. So accesses are
// whole aligned vectors whatever the length. A block's tile waits in shared memory, where it costs no
// registers. Each thread folds a run of it, and folds it again once it knows what came before. The total of a
// run, a warp's stretch or a tile covers only the row in which it ends.
#pragma once

#include "kernels/cuda/scan/tree.h"

namespace ingot::cuda {

// As on the CPU, sums and products of float32 accumulate in float64.
template <class Reducer, class T>
using ScanTotal = typename Choice<is_same<T, f32> && (is_same<Reducer, Sum> || is_same<Reducer, Product>),
                                  f64, Value<T>>::Type;

// The columns of a tile's elements in 32 bits. A row far longer than a tile is shortened outside of it.
template <u32 capacity>
struct TileColumns {
  u32 period, first;

  INGOT_INLINE TileColumns(i64 column, i64 length)
      : period(min<i64>(length, 2 * capacity)),
        first(column == 0 ? 0 : max<i64>(period - (length - column), 1)) {}

  INGOT_INLINE u32 at(u32 offset) const { return (first + offset) % period; }
  INGOT_INLINE u32 next(u32 column) const { return column + 1 == period ? 0 : column + 1; }
};

template <class Reducer, class In, class Out>
class RowScanner {
 public:
  using Total = ScanTotal<Reducer, Out>;

  INGOT_INLINE RowScanner(const Scan& scan, Total identity)
      : scan_(scan),
        identity_(identity),
        start_(blockIdx.x * scan.tile),
        size_(min(scan.count - start_, scan.tile)),
        start_column_(start_ % scan.length),
        columns_(start_column_, scan.length) {}

  INGOT_INLINE void run() const {
    stage();
    const u32 column = columns_.at(threadIdx.x * run_length);
    Total total = fold_run<false>(column, identity_);
    const u32 earlier_runs = columns_.at((threadIdx.x + 1) * run_length - 1) / run_length;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const Total earlier = from_earlier_lane(total, distance);
      if (min(earlier_runs, lane_index()) >= distance) total = Reducer::combine(earlier, total);
    }
    Total before = from_earlier_lane(total, 1);
    if (lane_index() == 0) before = identity_;
    const Total prefix = prefix_of_stretch(total);
    fold_run<true>(column, column > lane_index() * run_length ? Reducer::combine(prefix, before) : before);
    unstage();
  }

 private:
  static constexpr int lanes = 16 / (sizeof(In) > sizeof(Out) ? sizeof(In) : sizeof(Out));
  static constexpr u32 run_length = lanes * scan_vectors;
  static constexpr u32 stretch = run_length * warp_size;
  static constexpr u32 warps = scan_threads / warp_size;
  static constexpr u32 capacity = stretch * warps;
  static constexpr i64 prefetch_distance = 128;  // In tiles.

  // The swizzle spreads both neighbouring vectors and neighbouring runs over the banks.
  template <class T>
  INGOT_INLINE static Pack<T, lanes>& staged(u32 vector) {
    struct alignas(16) Slot {
      Pack<T, lanes> pack;
    };
    return shared_memory<Slot>()[vector ^ (vector / 8 % 8)].pack;
  }

  // The vectors that a thread moves, which lie in its warp's stretch.
  INGOT_INLINE static u32 moved(int step) {
    return (warp_index() * scan_vectors + step) * warp_size + lane_index();
  }

  INGOT_INLINE Part live_lanes(u32 vector) const {
    return {Part::between(0, vector * lanes < size_ ? min<u32>(size_ - vector * lanes, lanes) : 0)};
  }

  template <class T>
  INGOT_INLINE bool has_whole_vectors(const T* tile) const {
    return size_ % lanes == 0 && reinterpret_cast<u64>(tile) % (lanes * sizeof(T)) == 0;
  }

  INGOT_INLINE void stage() const {
    const In* in = static_cast<const In*>(scan_.in) + start_;
    if (lanes * sizeof(In) == 16 && has_whole_vectors(in)) {
#pragma unroll
      for (int i = 0; i < scan_vectors; ++i)
        start_copy(&staged<In>(moved(i)), in + moved(i) * lanes, moved(i) * lanes < size_);
      end_copy_group();
      // Blocks spend much of their time waiting for each other, during which memory would idle.
      const i64 ahead = prefetch_distance * capacity + threadIdx.x * run_length;
      if (scan_.tree != nullptr && start_ + ahead < scan_.count) prefetch(in + ahead);
      await_copies<0>();
    } else {
      Pack<In, lanes> packs[scan_vectors];
#pragma unroll
      for (int i = 0; i < scan_vectors; ++i)
        packs[i] = load<lanes, unaligned>(in + moved(i) * lanes, live_lanes(moved(i)));
#pragma unroll
      for (int i = 0; i < scan_vectors; ++i) staged<In>(moved(i)) = packs[i];
    }
    __syncwarp();
  }

  INGOT_INLINE void unstage() const {
    __syncwarp();
    Out* out = static_cast<Out*>(scan_.out) + start_;
#pragma unroll 4
    for (int i = 0; i < scan_vectors; ++i) {
      const u32 first = moved(i) * lanes;
      const Pack<Out, lanes> pack = staged<Out>(moved(i));
      if (has_whole_vectors(out)) {
        if (first < size_) store_vector<lanes * sizeof(Out)>(out + first, pack.words);
        continue;
      }
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        if (first + lane < size_) write(out + first + lane, pack[lane]);
      }
    }
  }

  // Folds the thread's run into `running`, and may leave the results in place of the elements.
  template <bool keeps_results>
  INGOT_INLINE Total fold_run(u32 column, Total running) const {
#pragma unroll 2
    for (u32 i = 0; i < scan_vectors; ++i) {
      const u32 vector = threadIdx.x * scan_vectors + i;
      const Pack<In, lanes> elements = staged<In>(vector);
      Pack<Out, lanes> results{};
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane, column = columns_.next(column)) {
        running = Reducer::combine(column == 0 ? identity_ : running, static_cast<Total>(elements[lane]));
        Out result;
        write(&result, static_cast<Value<Out>>(running));
        results.put(lane, result);
      }
      if constexpr (keeps_results) staged<Out>(vector) = results;
    }
    return running;
  }

  INGOT_INLINE Total prefix_of_stretch(Total total) const {
    __shared__ Total totals[warps];
    if (lane_index() == warp_size - 1) totals[warp_index()] = total;
    __syncthreads();
    const auto fold_before = [&](u32 end, u32 column) {
      Total fold = identity_;
      for (u32 warp = end - min((column + stretch - 1) / stretch, end); warp < end; ++warp)
        fold = Reducer::combine(fold, totals[warp]);
      return fold;
    };
    const u32 column = columns_.at(warp_index() * stretch);
    if (scan_.tree == nullptr) return fold_before(warp_index(), column);

    const u32 next_column = columns_.at(capacity);
    const u32 first_tile = (start_ - start_column_) / capacity;
    const Total tile_total = threadIdx.x == 0 ? fold_before(warps, next_column) : identity_;
    const Total earlier_tiles =
        TileTree<Reducer, Total>(scan_.tree, identity_)
            .prefix(tile_total, first_tile, next_column > capacity ? first_tile : blockIdx.x);
    const Total in_tile = fold_before(warp_index(), column);
    return column > warp_index() * stretch ? Reducer::combine(earlier_tiles, in_tile) : in_tile;
  }

  const Scan& scan_;
  Total identity_;
  i64 start_;
  u32 size_;
  i64 start_column_;
  TileColumns<capacity> columns_;
};

template <class Reducer, class In, class Out>
INGOT_INLINE void scan_rows(const Scan& scan, ScanTotal<Reducer, Out> identity) {
  const RowScanner<Reducer, In, Out> scanner(scan, identity);
  begin_kernel();
  scanner.run();
}

}  // namespace ingot::cuda
