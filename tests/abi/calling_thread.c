/* What a call owes to the thread that makes it, with one thread, with workers and with the host's threads.
 * Each entry point is one long kernel from a square matrix to another. Usage: calling_thread LIBRARY CASE */
#include <pthread.h>
#include <string.h>
#include <xmmintrin.h>

#include "host.h"

enum { SIDE = 2048, COUNT = SIDE * SIDE };
enum { FLUSHES_DENORMALS = 0x8040, ROUNDS_UP = 0x4000, MASKS_INEXACT = 0x1000, DEFAULT_MXCSR = 0x1f80 };

static float input[COUNT], output[COUNT], expected[COUNT];
static const IngotApi* api;

static IngotStatus call(IngotContext* context, const char* entry) {
  int64_t shape[] = {SIDE, SIDE};
  IngotTensor x = floats(input, shape), y = floats(output, shape);
  IngotCall request = {.size = sizeof request, .input_count = 1, .output_count = 1};
  x.ndim = y.ndim = 2;
  request.entry = api->find_entry(entry);
  request.inputs = &x;
  request.outputs = &y;
  memset(output, 0xff, sizeof output);
  return api->call(context, &request);
}

static void ignores_the_float_environment(IngotContext* context) {
  const unsigned environments[] = {DEFAULT_MXCSR | FLUSHES_DENORMALS, DEFAULT_MXCSR,
                                   DEFAULT_MXCSR | ROUNDS_UP, DEFAULT_MXCSR & ~MASKS_INEXACT};
  for (int i = 0; i < COUNT; ++i) {
    input[i] = i % 64 == 0 ? 1e-40f : (float)i / 7;
    expected[i] = input[i] * 3;
  }
  for (size_t i = 0; i < sizeof environments / sizeof *environments; ++i) {
    _mm_setcsr(environments[i]);
    CHECK(call(context, "triple") == INGOT_OK && _mm_getcsr() == environments[i]);
    _mm_setcsr(DEFAULT_MXCSR);
    CHECK(memcmp(output, expected, sizeof output) == 0);
  }
}

/* It says so only once, at a poll that finds the kernel under way. */
static int32_t cancel_once(void* polls) { return __atomic_add_fetch((int*)polls, 1, __ATOMIC_RELAXED) == 4; }

static int32_t cancel_always(void* user) { return user == NULL; }

static void stops_inside_a_kernel(IngotContext* context) {
  const char* entries[] = {"bend", "multiply", "attend", "accumulate"};
  for (size_t i = 0; i < sizeof entries / sizeof *entries; ++i) {
    int polls = 0, unwritten = 0;
    api->context_set_cancel_check(context, cancel_once, &polls);
    CHECK(call(context, entries[i]) == INGOT_CANCELLED);
    for (int j = 0; j < COUNT; ++j) unwritten += output[j] != output[j];
    CHECK(unwritten > COUNT / 8);
  }
  api->context_set_cancel_check(context, cancel_always, NULL);
  CHECK(call(context, "triple") == INGOT_CANCELLED && output[0] != output[0]);
  api->context_set_cancel_check(context, NULL, NULL);
  CHECK(call(context, "triple") == INGOT_OK && output[COUNT - 1] == 0);
}

typedef struct {
  void (*task)(void* closure, int32_t index);
  void* closure;
} Job;

static void* run_job(void* job) {
  _mm_setcsr(DEFAULT_MXCSR | FLUSHES_DENORMALS);
  ((Job*)job)->task(((Job*)job)->closure, 1);
  CHECK(_mm_getcsr() == (DEFAULT_MXCSR | FLUSHES_DENORMALS));
  return NULL;
}

static void on_two_threads(void* user, int32_t count, void (*task)(void*, int32_t), void* closure) {
  Job job = {task, closure};
  pthread_t thread;
  CHECK(user == NULL && count == 2 && pthread_create(&thread, NULL, run_job, &job) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  task(closure, 0);
}

int main(int count, char** words) {
  CHECK(count == 3);
  for (int way = 0; way < 3; ++way) {
    const IngotModelOptions options = {.size = sizeof options,
                                       .threads = way == 0 ? 1 : 2,
                                       .parallel_for = way == 2 ? on_two_threads : NULL};
    const Loaded loaded = load(words[1], &options);
    IngotContext* context = create_context(loaded, NULL);
    api = loaded.api;
    (strcmp(words[2], "floats") == 0 ? ignores_the_float_environment : stops_inside_a_kernel)(context);
    api->context_destroy(context);
    unload(loaded);
  }
  return 0;
}
