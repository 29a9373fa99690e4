#include "compiler/support/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

namespace ingot {
namespace {

// Clang recurses as deeply as its input nests. Pages that are not touched cost nothing.
constexpr size_t stack_bytes = size_t{64} << 20;

// Beyond this, memory traffic and address space grow faster than compile time shrinks.
constexpr size_t max_threads = 16;

struct Queue {
  const std::function<void(size_t)>& work;
  std::vector<std::exception_ptr> failures;
  std::atomic<size_t> next = 0;
};

void* drain(void* argument) {
  auto& queue = *static_cast<Queue*>(argument);
  const size_t count = queue.failures.size();
  for (size_t index = queue.next++; index < count; index = queue.next++) {
    try {
      queue.work(index);
    } catch (...) {
      queue.failures[index] = std::current_exception();
      queue.next = count;
    }
  }
  return nullptr;
}

}  // namespace

size_t available_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  Queue queue{work, std::vector<std::exception_ptr>(count)};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const size_t wanted = std::min({count, available_cores(), max_threads});
  std::vector<pthread_t> threads;
  threads.reserve(wanted);
  for (pthread_t thread{};
       threads.size() < wanted && pthread_create(&thread, &attributes, drain, &queue) == 0;) {
    threads.push_back(thread);
  }
  pthread_attr_destroy(&attributes);

  if (threads.empty()) drain(&queue);
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
  for (const std::exception_ptr& failure : queue.failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace ingot
