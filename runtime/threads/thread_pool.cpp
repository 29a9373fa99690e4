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

#include "runtime/machine/machine.h"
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

// One thread's part of the running loop. A hand-off touches this one cache line and no other.
struct alignas(line_pair_bytes) Share {
  std::atomic<u64> unclaimed;  // A Range of pieces.
  std::atomic<i32> unfinished;
  std::atomic<i32> callers_processor;
  Range team;  // This and `loop` may be read only while holding an unfinished claim.
  Loop loop;

  ThreadPool::Shared* pool;
  pthread_t thread;
};

Range unpack(u64 bits) { return __builtin_bit_cast(Range, bits); }
u64 pack(Range range) { return __builtin_bit_cast(u64, range); }

}  // namespace

// All zero before the workers start. The kernel zeroes it again in a forked child, which has no workers.
struct ThreadPool::Shared {
  alignas(line_pair_bytes) std::atomic<u64> taken;  // A bit for each 64th of the threads, or for each thread.
  std::atomic<int> callers;
  std::atomic<bool> is_starting;
  std::atomic<int> started;  // Threads, with a caller.
  pid_t process;
  int threads;                                         // That were asked for.
  alignas(line_pair_bytes) std::atomic<u32> sleepers;  // See `bits_of`.
  std::atomic<bool> is_closing;
  std::atomic<u32> wake_count;  // The futex.
  // The processor of each worker that is awake, plus 1.
  alignas(line_pair_bytes) std::atomic<u16> seats[max_threads];
  Share shares[max_threads];  // Untouched pages cost nothing.
  Share leads[max_threads];   // A caller stands in for the first thread of its team, with one of these.

  Share& member(Range team, int index) { return index == team.begin ? leads[index] : shares[index]; }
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

// Runs what is unclaimed in `share`. Returns the team of that loop, which is empty if it got nothing.
Range drain(Share& share, End from, int worker) {
  Range team{};
  int finished = 0;
  for (Range range = claim(share, from); range.size() != 0; range = claim(share, from)) {
    team = share.team;
    share.loop.run(range.begin, range.end, worker);
    finished += range.size();
  }
  if (finished != 0) share.unfinished.fetch_sub(finished, memory_order_release);
  return team;
}

bool has_work(const Share& share) { return unpack(share.unclaimed.load()).size() != 0; }

// A worker that is late here may find the next loop begun: its own share then comes first.
// A call's own thread is worker 0 in any team, and has no share under that number.
void help_others(Shared& pool, Range team, int member, int worker) {
  for (int step = 1; step < team.size() && !has_work(pool.shares[worker]); ++step)
    drain(pool.member(team, team.begin + (member - team.begin + step) % team.size()), End::back, worker);
}

// Threads sleep on one futex, each under the bit of its number, so that a team can be woken alone.
u32 bits_of(Range threads) {
  return threads.size() >= 32 ? ~0U : __builtin_rotateleft32((1U << threads.size()) - 1, threads.begin % 32);
}

// Returns about how long it took, which is more than `patience_ns` only if it gave up.
template <class Condition>
i64 spin_until(Condition is_met, i64 patience_ns) {
  constexpr int looks_per_clock_reading = 64;
  for (i64 start = 0, now = 0;;) {
    for (int look = 0; look < looks_per_clock_reading; ++look) {
      if (is_met()) return now - start;
      relax();
    }
    now = monotonic_ns();
    if (start == 0) start = now;
    if (now - start > patience_ns) return now - start;
    if (now - start > greedy_ns) sched_yield();
  }
}

void wake_sleepers(Shared& pool, u32 bits) {
  pool.sleepers.fetch_and(~bits);
  pool.wake_count.fetch_add(1);
  syscall(SYS_futex, &pool.wake_count, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, bits);
}

// While another library's idle threads spin, the scheduler may leave two of ours on one processor for a tenth
// of a second. Threads may outnumber processors, so each moves only now and then.
class Seat {
 public:
  Seat(Shared& pool, int worker) : pool_(pool), worker_(worker), threads_(pool.threads) {}

  void give_up() { pool_.seats[worker_].store(0, memory_order_relaxed); }

  void keep_apart() {
    constexpr i64 least_interval_ns = 5'000'000;
    const int own = take();
    bool is_shared = false;
    for_each_other([&](int processor) { is_shared |= processor == own; });
    if (!is_shared || monotonic_ns() - last_move_ns_ < least_interval_ns) return;
    if (pool_.started.load(memory_order_acquire) == 0) return;  // Its mask may not be set yet.
    give_up();
    ProcessorSet taken{};
    for_each_other([&](int processor) { taken.add(processor); });
    move_away_from(taken);
    take();
    last_move_ns_ = monotonic_ns();
  }

 private:
  int take() {
    const int processor = sched_getcpu();
    std::atomic<u16>& seat = pool_.seats[worker_];
    if (seat.load(memory_order_relaxed) != processor + 1) seat.store(processor + 1, memory_order_relaxed);
    return processor;
  }

  template <class Visit>
  void for_each_other(const Visit& visit) const {
    visit(pool_.shares[worker_].callers_processor.load(memory_order_relaxed));
    for (int other = 1; other < threads_; ++other) {
      if (other != worker_) visit(pool_.seats[other].load(memory_order_relaxed) - 1);
    }
  }

  Shared& pool_;
  int worker_, threads_;
  i64 last_move_ns_ = 0;
};

void* work(void* own_share) {
  Share& share = *static_cast<Share*>(own_share);
  Shared& pool = *share.pool;
  const int worker = static_cast<int>(&share - pool.shares);
  const u32 own_bit = bits_of({worker, worker + 1});
  const auto is_wanted = [&] { return has_work(share) || pool.is_closing.load(); };
  const DefaultFloatEnvironment environment;
  Patience patience;
  Seat seat(pool, worker);
  while (!pool.is_closing.load()) {
    i64 gap_ns = spin_until(is_wanted, patience.ns());
    if (gap_ns > patience.ns()) {
      seat.give_up();
      const i64 bedtime = monotonic_ns();
      const u32 wake_count = pool.wake_count.load();
      pool.sleepers.fetch_or(own_bit);
      if (!is_wanted())
        syscall(SYS_futex, &pool.wake_count, FUTEX_WAIT_BITSET_PRIVATE, wake_count, nullptr, nullptr,
                own_bit);
      gap_ns += monotonic_ns() - bedtime;
    }
    patience.note_gap(gap_ns);
    seat.keep_apart();
    help_others(pool, drain(share, End::front, worker), worker, worker);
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
  pool.threads = threads;
  const ProcessorSet usable = usable_processors();
  int started = 1;
  for (; started < threads; ++started) {
    Share& share = pool.shares[started];
    share.pool = &pool;
    if (pthread_create(&share.thread, nullptr, work, &share) != 0) break;
    pthread_setaffinity_np(share.thread, sizeof usable, reinterpret_cast<const cpu_set_t*>(&usable));
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pool.started.store(started, memory_order_release);
}

void offer(Share& share, const Loop& loop, Range team, Range pieces, int callers_processor) {
  share.loop = loop;
  share.team = team;
  share.callers_processor.store(callers_processor, memory_order_relaxed);
  share.unfinished.store(pieces.size(), memory_order_relaxed);
  share.unclaimed.store(pack(pieces), memory_order_release);
}

void wake(Shared& pool, u32 bits) {
  // Either a worker about to sleep sees its share, or we see its bit.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((pool.sleepers.load(memory_order_relaxed) & bits) != 0) wake_sleepers(pool, bits);
}

void await(const Share& share) {
  spin_until([&] { return share.unfinished.load(memory_order_acquire) == 0; }, LONG_MAX);
}

void run_on(Shared& pool, const Loop& loop, Range team, int worker) {
  if (team.size() > loop.pieces) team.end = team.begin + loop.pieces;
  const auto start_of = [&](int index) {
    return ((index - team.begin) * loop.pieces + team.size() - 1) / team.size();
  };
  const int processor = sched_getcpu();
  for (int index = team.end - 1; index >= team.begin; --index)
    offer(pool.member(team, index), loop, team, {start_of(index), start_of(index + 1)}, processor);
  wake(pool, bits_of({team.begin + 1, team.end}));
  drain(pool.leads[team.begin], End::front, worker);
  help_others(pool, team, team.begin, worker);
  for (int index = team.begin; index < team.end; ++index) await(pool.member(team, index));
}

struct Teams {
  ThreadPool::TeamTask task;
  void* closure;
  Shared& pool;
  i32 first, size, count;
  mutable std::atomic<int> running = 0;
  mutable std::atomic<bool> has_helpers = false;

  Range threads_of(i64 number) const {
    const i32 begin = first + static_cast<i32>(number) * size;
    return {begin, begin + size};
  }
  static void lead(const void* teams, i64 number, i64 /*end*/, int worker) {
    const Teams& all = *static_cast<const Teams*>(teams);
    ++all.running;
    all.task(all.closure, static_cast<int>(number),
             {.own = all.threads_of(number), .worker = worker, .has_helpers = &all.has_helpers});
    --all.running;
    all.has_helpers = true;
    if (all.count == 1) return;  // Its threads may not be booked.
    const auto help_until_all_finish = [&] {
      for (int other = 0; other < all.count; ++other)
        drain(all.pool.leads[all.threads_of(other).begin], End::back, worker);
      return all.running == 0;
    };
    spin_until(help_until_all_finish, LONG_MAX);
  }
};

// It fails if there are too many callers, or no team is free yet.
ThreadPool::Booking book_team(Shared& pool, int& preferred) {
  const int threads = pool.started.load(memory_order_acquire), units = threads < 64 ? threads : 64;
  const int callers = pool.callers.load(memory_order_relaxed), teams = callers < 1 ? 1 : callers;
  for (int turn = 0; turn < teams && teams < units; ++turn) {
    const int team = (preferred + turn) % teams, first = team * units / teams,
              end = (team + 1) * units / teams;
    const u64 bits = ~u64{0} >> (64 - (end - first)) << first;
    for (u64 taken = pool.taken.load(memory_order_relaxed); (taken & bits) == 0;) {
      if (!pool.taken.compare_exchange_weak(taken, taken | bits, memory_order_acquire, memory_order_relaxed))
        continue;
      preferred = team;
      return {{first * threads / units, end * threads / units}, bits};
    }
  }
  return {};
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
    wake_sleepers(*shared_, ~0U);
    for (int index = 1; index < shared_->started; ++index)
      pthread_join(shared_->shares[index].thread, nullptr);
  }
  munmap(shared_, sizeof(Shared));
  shared_ = nullptr;
}

ThreadPool::Booking ThreadPool::book(Caller& caller) {
  if (threads_ == 1) return {};
  Shared& pool = *shared_;
  if (!caller.is_counted) pool.callers.fetch_add(1, memory_order_relaxed);
  caller.is_counted = true;
  if (pool.started.load(memory_order_relaxed) == 0 && !pool.is_starting.exchange(true))
    start_workers(pool, threads_);
  return book_team(pool, caller.team);
}

void ThreadPool::release(const Booking& booking) {
  if (booking.bits != 0) shared_->taken.fetch_and(~booking.bits, memory_order_release);
}

void ThreadPool::run(const Loop& loop, Caller& caller) {
  if (caller.own.size() > 0) return run_on(*shared_, loop, caller.own, caller.worker);
  const Booking booking = book(caller);
  if (booking.bits == 0) return loop.run(0, loop.pieces, 0);
  run_on(*shared_, loop, booking.threads, 0);
  release(booking);
}

// Each team's first thread is offered the lead of it. The caller has the first team, and any lead left over.
void ThreadPool::run_in_teams(const Booking& booking, int count, TeamTask task, void* closure) {
  const Teams teams{task, closure, *shared_, booking.threads.begin, booking.size() / count, count};
  const Loop leads{Teams::lead, &teams, 1, 0, count};
  const auto share_of = [&](int number) -> Share& { return shared_->shares[teams.threads_of(number).begin]; };
  const int processor = sched_getcpu();
  for (int number = 1; number < count; ++number) {
    const i32 first = teams.threads_of(number).begin;
    offer(share_of(number), leads, {first, first + 1}, {number, number + 1}, processor);
  }
  if (count > 1) wake(*shared_, bits_of({booking.threads.begin + 1, booking.threads.end}));
  leads.run(0, 1, 0);
  for (int number = 1; number < count; ++number) drain(share_of(number), End::front, 0);
  for (int number = 1; number < count; ++number) await(share_of(number));
}

void ThreadPool::leave(Caller& caller) {
  if (caller.is_counted) shared_->callers.fetch_sub(1, memory_order_relaxed);
  caller.is_counted = false;
}

}  // namespace ingot::rt
