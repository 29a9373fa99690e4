// Radix select: finds the key of a given rank one digit at a time, most significant first, by counting the
// keys that share the digits found so far. Each warp counts a stretch of the row in a table of its own, so it
// ends up knowing how many of its keys are chosen, and writes them in their order without further talk.
//
// The first k of a long row lie in the k groups of neighbours whose best keys go first. Finding those keys is
// one plain reduction, after which two selections from about sqrt(k * length) keys remain, whatever the data.
#pragma once

#include "kernels/cuda/sort/order.h"

namespace ingot::cuda {

// The elements between a row's start and the multiple of 16 bytes before it.
template <class T>
INGOT_INLINE u32 misalignment(const T* row) {
  return reinterpret_cast<u64>(row) % 16 / sizeof(T);
}

template <class Order>
INGOT_INLINE void find_group_bests(const GroupBests& problem) {
  using T = typename Order::Element;
  constexpr int lanes = 16 / sizeof(T);
  constexpr int vectors = GroupBests::bytes_per_thread / 16;
  begin_kernel();
  const i64 row = blockIdx.x / problem.splits;
  const T* keys = static_cast<const T*>(problem.keys) + row * problem.length;
  const u32 thread = blockIdx.x % problem.splits * GroupBests::threads + threadIdx.x;
  const u32 member = thread & (problem.width - 1);
  const u32 step = problem.width * lanes;
  const i64 first = i64{(thread - member) * vectors + member} * lanes - misalignment(keys);

  Value<T> best = Order::padding_value();
  if (first >= 0 && first + (vectors - 1) * step + lanes <= problem.length) {
    Pack<T, lanes> packs[vectors];
#pragma unroll
    for (int i = 0; i < vectors; ++i) packs[i] = load<lanes, aligned>(keys + first + i * step, Whole{true});
#pragma unroll
    for (int i = 0; i < vectors * lanes; ++i) best = Order::first_of(best, packs[i / lanes][i % lanes]);
  } else {
#pragma unroll 8
    for (int i = 0; i < vectors * lanes; ++i) {
      const u64 position = first + i / lanes * step + i % lanes;
      best = Order::first_of(best, position < problem.length ? read(keys + position) : best);
    }
  }
  for (u32 distance = 1; distance < problem.width; distance *= 2)
    best = Order::first_of(best, exchange(best, distance));
  const u32 group = thread >> (__ffs(problem.width) - 1);
  if (member == 0 && group < problem.groups)
    write(static_cast<T*>(problem.bests) + row * problem.groups + group, best);
}

template <class Order>
class Selector {
 public:
  using Key = typename Order::Key;
  using Bits = typename Order::Bits;

  INGOT_INLINE explicit Selector(const Select& problem)
      : problem_(problem),
        row_(blockIdx.x / problem.splits),
        split_(blockIdx.x % problem.splits),
        keys_(pinned_global(static_cast<const Bits*>(problem.keys) + row_ * problem.length)),
        exchange_(problem.exchange + row_ * exchange_words(sizeof(Bits), problem.splits)) {
    const u32 count = problem.groups == nullptr ? problem.length : problem.keep << problem.group_shift;
    const u32 share = ((count - 1) / (problem.splits * blockDim.x) + 1) * warp_size;
    begin_ = min((split_ * warp_count() + warp_index()) * share, count);
    end_ = min(begin_ + share, count);
    wanted_ = has_rank() ? min<u64>(problem.ranks[row_], problem.length - 1) + 1 : problem.keep;
  }

  INGOT_INLINE void run() {
    for (int digit = Order::digits - 1; digit >= 0; --digit) {
      count(digit);
      const u32 tied = choose_value(digit);
      if (tied == (has_rank() ? 1 : wanted_)) break;
    }
    write_chosen(counts_of_earlier_warps());
  }

 private:
  static constexpr int batch = 8;  // Loads in flight for each thread.

  // Keys that precede the digits found so far, and keys that share them.
  struct Counts {
    u32 ahead, tied;
  };

  INGOT_INLINE bool has_rank() const { return problem_.ranks != nullptr; }

  // Visits the warp's stretch, 32 keys at a time. A position that is not in the row is not live.
  template <class Visit>
  INGOT_INLINE void each(Visit visit) const {
    for (u32 first = begin_; first < end_; first += batch * warp_size) {
      u32 positions[batch];
      Key bits[batch];
      const u32 limit = problem_.groups == nullptr ? end_ : problem_.length;
      if (problem_.groups == nullptr) {
        load_strided<warp_size>(bits, keys_, first + lane_index(), end_, Key{0});
#pragma unroll
        for (int i = 0; i < batch; ++i) positions[i] = first + lane_index() + i * warp_size;
      } else {
        load_from_groups(first + lane_index(), positions, bits);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) visit(positions[i] < limit, bits[i], positions[i]);
    }
  }

  INGOT_INLINE void load_from_groups(u32 first, u32 (&positions)[batch], Key (&bits)[batch]) const {
    const u32* groups = pinned_global(problem_.groups + row_ * problem_.keep);
    const u32 shift = problem_.group_shift, lead = misalignment(keys_);
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const u32 index = first + i * warp_size;
      const u32 place = min(index, end_ - 1) >> shift;
      positions[i] = (index + ((groups[place] - place) << shift) - lead) | (index < end_ ? 0 : ~0U);
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) bits[i] = keys_[min(positions[i], problem_.length - 1)];
  }

  // Leaves the row's counts in the block's table.
  INGOT_INLINE void count(int digit) {
    tables_.clear_own();
    // Counting the other keys after the last table is cheaper than a branch.
    u32* own = tables_.own();
    const u32 elsewhere = tables_.end() - own + warp_index();
    each([&](bool is_live, Key bits, u32 /*position*/) {
      const Key key = Order::key_of(bits);
      atomicAdd(own + (is_live & ((key & known_) == found_) ? Order::digit_of(key, digit) : elsewhere), 1U);
    });
    __syncthreads();
    u32* row_counts = exchange_ + digit * radix;
    for (u32 value = threadIdx.x; value < radix; value += blockDim.x) {
      u32 sum = 0;
#pragma unroll 4
      for (u32 warp = 0; warp < warp_count(); ++warp) sum += tables_.of_warp(warp)[value];
      tables_.block[value] = sum;
      if (problem_.splits > 1 && sum != 0) atomicAdd(row_counts + value, sum);
    }
    if (problem_.splits > 1) {
      await_splits();
      if (threadIdx.x < radix)
        tables_.block[threadIdx.x] = static_cast<volatile u32*>(row_counts)[threadIdx.x];
    }
    __syncthreads();
  }

  // Finds the digit of the last key wanted, and returns how many of the row's keys are still tied with it.
  INGOT_INLINE u32 choose_value(int digit) {
    const LaneCounts totals = LaneCounts::of(tables_.block);
    const LaneCounts starts = totals.starts();
    const LaneCounts own = LaneCounts::of(tables_.own());
    u32 values = 0, ahead = 0, own_ahead = 0;
#pragma unroll
    for (int i = 0; i < LaneCounts::size; ++i) {
      if (starts.at[i] + totals.at[i] < wanted_) ++values, ahead += totals.at[i], own_ahead += own.at[i];
    }
    const u32 value = sum_of_lanes(values);
    wanted_ -= sum_of_lanes(ahead);
    own_ = {own_.ahead + sum_of_lanes(own_ahead), tables_.own()[value]};
    found_ |= Key{value} << digit * digit_bits;
    known_ |= Key{radix - 1} << digit * digit_bits;
    return tables_.block[value];
  }

  // The row's blocks wait for each other, and then see each other's writes. The launch is cooperative.
  INGOT_INLINE void await_splits() {
    u32* arrived = exchange_ + Order::digits * radix;
    arrivals_ += problem_.splits;
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(arrived, 1U);
      while (*static_cast<volatile u32*>(arrived) < arrivals_) {
      }
      __threadfence();
    }
    __syncthreads();
  }

  INGOT_INLINE static Counts sum_of_first(const volatile Counts* counts, u32 end) {
    Counts sum{};
    for (u32 i = lane_index(); i < end; i += warp_size)
      sum.ahead += counts[i].ahead, sum.tied += counts[i].tied;
    return {sum_of_lanes(sum.ahead), sum_of_lanes(sum.tied)};
  }

  INGOT_INLINE Counts counts_of_earlier_warps() {
    __shared__ Counts of_warps[most_sort_threads / warp_size];
    if (lane_index() == 0) of_warps[warp_index()] = own_;
    __syncthreads();
    const Counts in_block = sum_of_first(of_warps, warp_index());
    if (problem_.splits == 1) return in_block;
    auto* of_blocks = reinterpret_cast<Counts*>(exchange_ + exchange_words(sizeof(Bits), 0));
    if (threadIdx.x == blockDim.x - 1)
      of_blocks[split_] = {in_block.ahead + own_.ahead, in_block.tied + own_.tied};
    await_splits();
    const Counts before = sum_of_first(of_blocks, split_);
    return {before.ahead + in_block.ahead, before.tied + in_block.tied};
  }

  INGOT_INLINE void write_chosen(Counts before) const {
    const u32 least_tie = has_rank() ? wanted_ - 1 : 0;
    const bool has_ties = before.tied < wanted_ && before.tied + own_.tied > least_tie;
    if (!has_ties && (has_rank() || own_.ahead == 0)) return;
    each([&](bool is_live, Key bits, u32 position) {
      const Key leading = Order::key_of(bits) & known_;
      const bool is_ahead = is_live && leading < found_ && !has_rank();
      const bool is_tied = is_live && leading == found_;
      const u32 ahead = __ballot_sync(~0U, is_ahead), tied = __ballot_sync(~0U, is_tied);
      if ((ahead | tied) == 0) return;
      const u32 tie = before.tied + count_earlier(tied);
      if (is_ahead || (is_tied && tie >= least_tie && tie < wanted_))
        put(before.ahead + count_earlier(ahead) + min(tie, wanted_), bits, position);
      before = {before.ahead + __popc(ahead), before.tied + __popc(tied)};
    });
  }

  INGOT_INLINE void put(u32 place, Key bits, u32 position) const {
    const i64 to = has_rank() ? row_ : row_ * problem_.keep + place;
    static_cast<Bits*>(problem_.values)[to] = static_cast<Bits>(bits);
    if (problem_.positions != nullptr) problem_.positions[to] = position;
    if (problem_.origins != nullptr) problem_.origins[to] = position;
  }

  const Select& problem_;
  i64 row_;
  u32 split_;
  const Bits* keys_;
  u32* exchange_;
  DigitTables tables_;
  u32 begin_, end_;
  Key found_ = 0, known_ = 0;  // The leading digits of the last key wanted, and a mask of them.
  u32 wanted_;                 // Of the keys that share those digits.
  Counts own_{};
  u32 arrivals_ = 0;
};

template <class Order>
INGOT_INLINE void select_by_radix(const Select& problem) {
  begin_kernel();
  Selector<Order>(problem).run();
}

}  // namespace ingot::cuda
