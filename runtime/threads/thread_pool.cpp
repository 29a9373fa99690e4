#include "runtime/threads/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <csignal>

#include "runtime/machine.h"
#include "runtime/threads/float_environment.h"
#include "runtime/threads/patience.h"
#include "runtime/threads/processors.h"

namespace ingot::rt {
namespace {

using std::memory_order_acquire;
using std::memory_order_relaxed;
using std::memory_order_release;

// Processors fetch cache lines in pairs.
constexpr int line_pair_bytes = 128;

// A waiting thread keeps its processor this long, and then offers it to others between looks.
constexpr i64 greedy_ns = 50'000;

struct Range {
  i32 begin;
  i32 end;
  i32 size() const { return end - begin; }
};

// One thread's part of the running loop. A hand-off touches this one cache line and no other.
struct alignas(line_pair_bytes) Share {
  std::atomic<u64> unclaimed;  // A Range of pieces.
  std::atomic<i32> unfinished;
  i32 share_count;  // This and `loop` may be read only while holding an unfinished claim.
  Loop loop;

  ThreadPool::Shared* pool;
  pthread_t thread;
};

Range unpack(u64 bits) { return __builtin_bit_cast(Range, bits); }
u64 pack(Range range) { return __builtin_bit_cast(u64, range); }

}  // namespace

// All zero before the workers start. The kernel zeroes it again in a forked child, which has no workers.
struct ThreadPool::Shared {
  alignas(line_pair_bytes) std::atomic<bool> is_taken;
  int started;  // Threads, with the caller.
  pid_t process;
  alignas(line_pair_bytes) std::atomic<bool> has_sleepers;
  std::atomic<bool> is_closing;
  std::atomic<u32> wake_count;  // The futex.
  Share shares[max_threads];    // Untouched pages cost nothing.
};

namespace {

using Shared = ThreadPool::Shared;

enum class End : u8 { front, back };

// Takes half of what is left, so there are few claims and the last ones are small.
Range claim(Share& share, End from) {
  u64 seen = share.unclaimed.load(memory_order_relaxed);
  for (;;) {
    const Range left = unpack(seen);
    if (left.size() == 0) return left;
    const i32 half = (left.size() + 1) / 2;
    const i32 cut = from == End::front ? left.begin + half : left.end - half;
    const Range head{left.begin, cut};
    const Range tail{cut, left.end};
    if (share.unclaimed.compare_exchange_weak(seen, pack(from == End::front ? tail : head),
                                              memory_order_acquire, memory_order_relaxed)) {
      return from == End::front ? head : tail;
    }
  }
}

// Runs what is unclaimed in `share`. Returns the number of shares in that loop, or 0 if it got nothing.
int drain(Share& share, End from, int worker) {
  int share_count = 0;
  int finished = 0;
  for (Range range = claim(share, from); range.size() != 0; range = claim(share, from)) {
    share_count = share.share_count;
    share.loop.run(range.begin, range.end, worker);
    finished += range.size();
  }
  if (finished != 0) share.unfinished.fetch_sub(finished, memory_order_release);
  return share_count;
}

bool has_work(const Share& share) { return unpack(share.unclaimed.load()).size() != 0; }

// A worker that is late here may find the next loop begun: its own share then comes first.
void help_others(Shared& pool, int worker, int share_count) {
  for (int step = 1; step < share_count && !has_work(pool.shares[worker]); ++step) {
    drain(pool.shares[(worker + step) % share_count], End::back, worker);
  }
}

// Returns about how long it took, which is more than `patience_ns` only if it gave up.
template <class Condition>
i64 spin_until(Condition is_met, i64 patience_ns) {
  constexpr int looks_per_clock_reading = 64;
  for (i64 start = 0, now = 0;;) {
    for (int look = 0; look < looks_per_clock_reading; ++look) {
      if (is_met()) return now - start;
      __builtin_ia32_pause();
    }
    now = monotonic_ns();
    if (start == 0) start = now;
    if (now - start > patience_ns) return now - start;
    if (now - start > greedy_ns) sched_yield();
  }
}

void wake_sleepers(Shared& pool) {
  pool.has_sleepers.store(false);
  pool.wake_count.fetch_add(1);
  syscall(SYS_futex, &pool.wake_count, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void* work(void* own_share) {
  Share& share = *static_cast<Share*>(own_share);
  Shared& pool = *share.pool;
  const int worker = static_cast<int>(&share - pool.shares);
  const auto is_wanted = [&] { return has_work(share) || pool.is_closing.load(); };
  const DefaultFloatEnvironment environment;
  Patience patience;
  while (!pool.is_closing.load()) {
    i64 gap_ns = spin_until(is_wanted, patience.ns());
    if (gap_ns > patience.ns()) {
      const i64 bedtime = monotonic_ns();
      const u32 wake_count = pool.wake_count.load();
      pool.has_sleepers.store(true);
      if (!is_wanted())
        syscall(SYS_futex, &pool.wake_count, FUTEX_WAIT_PRIVATE, wake_count, nullptr, nullptr, 0);
      gap_ns += monotonic_ns() - bedtime;
    }
    patience.note_gap(gap_ns);
    help_others(pool, worker, drain(share, End::front, worker));
  }
  return nullptr;
}

// Makes do with fewer threads if the system allows no more.
void start_workers(Shared& pool, int threads) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);  // The host's signal handlers run on the host's threads.
  pool.process = getpid();
  const ProcessorSet usable = usable_processors();
  for (pool.started = 1; pool.started < threads; ++pool.started) {
    Share& share = pool.shares[pool.started];
    share.pool = &pool;
    if (pthread_create(&share.thread, nullptr, work, &share) != 0) break;
    pthread_setaffinity_np(share.thread, sizeof usable, reinterpret_cast<const cpu_set_t*>(&usable));
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void publish(Shared& pool, const Loop& loop, int share_count) {
  const auto start_of = [&](int index) { return (index * loop.pieces + share_count - 1) / share_count; };
  for (int index = share_count - 1; index >= 0; --index) {
    Share& share = pool.shares[index];
    const Range range{start_of(index), start_of(index + 1)};
    share.loop = loop;
    share.share_count = share_count;
    share.unfinished.store(range.size(), memory_order_relaxed);
    share.unclaimed.store(pack(range), memory_order_release);
  }
  // Either a worker about to sleep sees its share, or we see its flag.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (pool.has_sleepers.load(memory_order_relaxed)) wake_sleepers(pool);
}

}  // namespace

bool ThreadPool::open(int threads) {
  threads_ = threads;
  void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return false;
  // Before Linux 4.14 this fails, and a forked child then does all pieces itself.
  madvise(memory, sizeof(Shared), MADV_WIPEONFORK);
  shared_ = static_cast<Shared*>(memory);
  return true;
}

void ThreadPool::close() {
  if (shared_ == nullptr) return;
  if (shared_->started > 1 && shared_->process == getpid()) {
    shared_->is_closing.store(true);
    wake_sleepers(*shared_);
    for (int index = 1; index < shared_->started; ++index)
      pthread_join(shared_->shares[index].thread, nullptr);
  }
  munmap(shared_, sizeof(Shared));
  shared_ = nullptr;
}

void ThreadPool::run(const Loop& loop) {
  Shared& pool = *shared_;
  if (pool.is_taken.exchange(true, memory_order_acquire)) {
    loop.run(0, loop.pieces, 0);
    return;
  }
  if (pool.started == 0) start_workers(pool, threads_);
  const int share_count = loop.pieces < pool.started ? loop.pieces : pool.started;
  publish(pool, loop, share_count);
  drain(pool.shares[0], End::front, 0);
  help_others(pool, 0, share_count);
  for (int index = 0; index < share_count; ++index) {
    spin_until([&] { return pool.shares[index].unfinished.load(memory_order_acquire) == 0; }, LONG_MAX);
  }
  pool.is_taken.store(false, memory_order_release);
}

}  // namespace ingot::rt
