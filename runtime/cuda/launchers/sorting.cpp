// Chooses the kernels of a sort or scan, and their grids, from the sizes of the running call.
#include "runtime/cuda/launchers/sorting.h"

#include "kernels/cuda/scan/arguments.h"
#include "kernels/cuda/sort/arguments.h"
#include "runtime/cuda/launchers/sizes.h"

namespace ingot::cuda {
namespace {

constexpr i64 vector_bytes = 16;
constexpr i64 longest_sorted_row = 0x7fffffff;
constexpr i64 word_bytes = sizeof(u32);

bool clear(rt::Call* call, int kernel, void* memory, i64 bytes) {
  constexpr int threads = 256;
  const i64 vectors = ceil_div(bytes, vector_bytes);
  const Word parameters[] = {memory, vectors};
  return launch(call, {kernel, threads, ceil_div(vectors, threads)}, parameters, sizeof parameters);
}

// It goes through its steps twice: first only to add up the scratch memory that they take.
class Sorter {
 public:
  Sorter(rt::Call* call, const SortRows& job) : call_(call), job_(job), processors_(multiprocessors(call)) {}

  bool run() {
    take_steps();
    memory_ = rt::scratch(call_, taken_);
    taken_ = 0;
    return memory_ != nullptr && take_steps();
  }

 private:
  template <class T>
  T* take(i64 count, i64 bytes_each = sizeof(T)) {
    constexpr i64 line_bytes = 128;
    const i64 offset = taken_;
    taken_ += ceil_div(count * bytes_each, line_bytes) * line_bytes;
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + offset);
  }
  void* take_keys(i64 length) { return take<char>(job_.rows * length, job_.key_bytes); }
  u32* take_origins(i64 length) { return take<u32>(job_.rows * length); }

  bool zero(u32* words, i64 count) const {
    return memory_ == nullptr || clear(call_, job_.clear, words, count * word_bytes);
  }
  template <class Arguments>
  bool start(const Launch& shape, const Arguments& arguments) const {
    return memory_ == nullptr || launch(call_, shape, &arguments, sizeof arguments);
  }

  bool take_steps() {
    const auto length = static_cast<u32>(job_.length), keep = static_cast<u32>(job_.keep);
    Sort sort{job_.keys, nullptr, job_.ranks, job_.values, job_.positions, job_.rows, length, keep, 0, 0};
    if (length <= longest_network) return sort_by_network(sort);
    Select select{job_.keys, nullptr, job_.ranks, job_.values, nullptr, nullptr, nullptr, length, keep, 0, 1};
    if (job_.ranks != nullptr) {
      select.positions = job_.positions;
      return select_by_radix(select);
    }
    if (job_.keep * least_thinning <= length) {
      sort.keys = select.values = take_keys(keep);
      sort.origins = select.origins = job_.positions == nullptr ? nullptr : take_origins(keep);
      sort.length = keep;
      if (!choose_groups(select) || !select_by_radix(select)) return false;
    }
    if (sort.length <= longest_network) return sort_by_network(sort);
    return i64{sort.length} <= longest_tile(job_.key_bytes) ? sort_in_block(sort) : sort_in_passes(sort);
  }

  bool sort_by_network(Sort sort) const {
    sort.width = power_of_two_above(ceil_div(sort.length, network_items));
    return start({job_.network, network_threads, ceil_div(sort.rows * sort.width, network_threads)}, sort);
  }

  // Long stretches spread a block's fixed costs, but only once every multiprocessor has enough threads.
  i64 items_per_thread(i64 length, i64 fewest, i64 most) const {
    return clamp(ceil_div(job_.rows * length, processors_ * 2 * most_sort_threads), fewest, most);
  }

  static int threads_for(i64 length, i64 items) {
    return static_cast<int>(
        clamp(ceil_div(length, items * warp_size) * warp_size, warp_size, most_sort_threads));
  }

  int shared_bytes(i64 threads, i64 items) const {
    const i64 item_bytes = job_.key_bytes + (job_.positions == nullptr ? 0 : word_bytes);
    return static_cast<int>((1 + threads / warp_size) * radix * word_bytes + threads * items * item_bytes);
  }

  bool sort_in_block(Sort sort) const {
    const int threads =
        threads_for(sort.length, items_per_thread(sort.length, 4, most_sort_items(job_.key_bytes)));
    sort.items = ceil_div(sort.length, threads);
    return start({job_.block, threads, sort.rows, shared_bytes(threads, sort.items)}, sort);
  }

  bool sort_in_passes(Sort sort) {
    const i64 digits = job_.key_bytes;
    const i64 most_items = items_per_thread(sort.length, 4, most_sort_items(job_.key_bytes));
    const i64 tiles = ceil_div(sort.length, most_sort_threads * most_items);
    sort.items = ceil_div(sort.length, most_sort_threads * tiles);

    RadixSort problem{.sort = sort};
    for (int spare = 0; spare < clamp(digits - 1, 0, 2); ++spare) {
      problem.spare_keys[spare] =
          spare == 1 && sort.keep == sort.length ? sort.values : take_keys(sort.length);
      if (job_.positions != nullptr) problem.spare_origins[spare] = take_origins(sort.length);
    }
    const i64 before_tables = taken_;
    problem.varying = take<u32>(sort.rows);
    problem.histogram = take<u32>(sort.rows * digits * radix);
    problem.progress = take<u32>(digits * sort.rows * tiles * radix);
    if (!zero(problem.varying, (taken_ - before_tables) / word_bytes)) return false;

    problem.sort.width = clamp(4 * processors_ / sort.rows, 1, ceil_div(sort.length, 8L * most_sort_threads));
    if (!start({job_.histogram, most_sort_threads, sort.rows * problem.sort.width}, problem)) return false;
    problem.sort.width = tiles;
    const Launch pass{job_.pass, most_sort_threads, sort.rows * tiles,
                      shared_bytes(most_sort_threads, sort.items)};
    for (; problem.digit < digits; ++problem.digit) {
      if (!start(pass, problem)) return false;
    }
    return true;
  }

  // Narrows a selection to the best groups, where that repays two more kernels.
  bool choose_groups(Select& select) {
    const i64 shortest_row = job_.rows > 4 * processors_ ? 2048 : 8192;
    const i64 per_thread = GroupBests::bytes_per_thread / job_.key_bytes;
    i64 width = 1;  // About as many groups as keys in the chosen ones.
    while (width < warp_size && 2 * width * per_thread * width * per_thread * job_.keep < job_.length)
      width *= 2;
    const i64 size = width * per_thread;
    if (job_.length < shortest_row || job_.keep * size * least_thinning > job_.length) return true;

    const auto count = static_cast<u32>(ceil_div(job_.length + vector_bytes / job_.key_bytes - 1, size));
    const auto splits = static_cast<u32>(ceil_div(count * width, GroupBests::threads));
    const GroupBests bests{job_.keys, take_keys(count),        select.length,
                           count,     static_cast<u32>(width), splits};
    Select among_groups = select;
    among_groups.keys = bests.bests;
    among_groups.length = count;
    select.groups = among_groups.origins = take_origins(job_.keep);
    select.group_shift = __builtin_ctzl(size);
    return start({job_.bests, GroupBests::threads, job_.rows * splits}, bests) &&
           select_by_radix(among_groups);
  }

  bool select_by_radix(Select select) {
    constexpr i64 worth_a_block = 16L * most_sort_threads;
    constexpr i64 fewest_that_repay_barriers = 4;
    const i64 count = select.group_shift == 0 ? select.length : job_.keep << select.group_shift;
    const int threads = threads_for(count, items_per_thread(count, 8, 64));
    if (count >= fewest_that_repay_barriers * worth_a_block && job_.rows <= processors_) {
      const i64 resident = clamp(resident_blocks(call_, job_.select, threads), 1, 2 * processors_);
      select.splits = clamp(resident / job_.rows, 1, count / worth_a_block);
    }
    if (select.splits > 1) {
      const i64 words = job_.rows * exchange_words(job_.key_bytes, select.splits);
      select.exchange = take<u32>(words);
      if (!zero(select.exchange, words)) return false;
    }
    return start(
        {job_.select, threads, job_.rows * select.splits, shared_bytes(threads, 1), select.splits > 1},
        select);
  }

  rt::Call* call_;
  const SortRows& job_;
  i64 processors_;
  char* memory_ = nullptr;
  i64 taken_ = 0;
};

TreeNode* empty_tree(rt::Call* call, int clear_kernel, i64 tiles) {
  const i64 bytes = tree_nodes(tiles) * static_cast<i64>(sizeof(TreeNode));
  char* memory = rt::scratch(call, bytes);
  return memory != nullptr && clear(call, clear_kernel, memory, bytes) ? reinterpret_cast<TreeNode*>(memory)
                                                                       : nullptr;
}

}  // namespace

bool sort_rows(rt::Call* call, const SortRows& job) {
  if (job.rows == 0 || job.keep == 0) return true;
  if (job.length > longest_sorted_row)
    return rt::refuse(call, "a GPU cannot sort or select from a dimension of 2^31 elements or more", nullptr,
                      0);
  return Sorter(call, job).run();
}

bool scan_rows(rt::Call* call, const ScanRows& job) {
  const i64 count = job.rows * job.length;
  if (count == 0) return true;
  const i64 lanes = vector_bytes / job.element_bytes;
  const i64 capacity = lanes * scan_vectors * scan_threads;
  // Tiles of whole rows need not wait for each other, but must be aligned and not much smaller.
  const i64 unit = job.length * (lanes / clamp(job.length & -job.length, 1, lanes));
  const i64 whole_rows = capacity / unit * unit;
  Scan scan{job.in, job.out,    nullptr,
            count,  job.length, 4 * whole_rows >= 3 * capacity ? whole_rows : capacity};
  const i64 tiles = ceil_div(count, scan.tile);
  if (tiles > 1 && scan.tile != whole_rows) {
    scan.tree = empty_tree(call, job.clear, tiles);
    if (scan.tree == nullptr) return false;
  }
  return launch(call, {job.scan, scan_threads, tiles, scan_threads * scan_vectors * vector_bytes}, &scan,
                sizeof scan);
}

bool scan_columns(rt::Call* call, const ScanColumns& job) {
  constexpr i64 most_sharers = ColumnScan::threads / 8;  // Eight neighbours fill a sector.
  const i64 columns = job.matrices * job.width;
  if (columns == 0 || job.length == 0) return true;
  const i64 filling = clamp(multiprocessors(call) * i64{ColumnScan::threads} / columns, 1, most_sharers);
  const i64 sharers = power_of_two_above(clamp(job.length / ColumnScan::run, 1, filling));
  const ColumnScan scan{job.in, job.out, columns, job.length, job.width, static_cast<u32>(sharers)};
  return launch(call, {job.scan, ColumnScan::threads, ceil_div(columns * sharers, ColumnScan::threads)},
                &scan, sizeof scan);
}

bool find_true(rt::Call* call, const FindTrue& job) {
  if (job.count == 0) return true;
  const i64 tiles = ceil_div(job.length, 32L * mask_words * scan_threads);
  const Compaction problem{job.mask, job.positions, tiles > 1 ? empty_tree(call, job.clear, tiles) : nullptr,
                           job.length, job.count};
  if (tiles > 1 && problem.tree == nullptr) return false;
  return launch(call, {job.find, scan_threads, tiles}, &problem, sizeof problem);
}

}  // namespace ingot::cuda
