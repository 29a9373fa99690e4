/* Holds a compiled library to the promises of ingot.h. Usage: contract LIBRARY CASE
 * tests/python/programs.py defines the entry points. */
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "host.h"

static Loaded loaded;
static const IngotApi* api;
static IngotContext* context;
static IngotState* state;

static void set_up(const char* path, const IngotModelOptions* options, uint64_t memory_limit) {
  const IngotContextOptions limit = {.size = sizeof limit, .memory_limit = memory_limit};
  loaded = load(path, options);
  api = loaded.api;
  context = create_context(loaded, &limit);
  CHECK(api->state_create(context, &state) == INGOT_OK);
}

static void tear_down(void) {
  api->state_destroy(state);
  api->context_destroy(context);
  unload(loaded);
}

static IngotCall call_of(const char* entry, const IngotTensor* input, const IngotTensor* output) {
  const IngotCall call = {.size = sizeof call,
                          .entry = api->find_entry(entry),
                          .inputs = input,
                          .input_count = 1,
                          .state = state,
                          .outputs = output,
                          .output_count = 1};
  return call;
}

static int says(const char* text) {
  if (strstr(api->context_message(context), text) != NULL) return 1;
  fprintf(stderr, "the message is: %s\n", api->context_message(context));
  return 0;
}

static int refuses(IngotCall call, const char* text) {
  return api->call(context, &call) == INGOT_REFUSED && says(text);
}

static void check_doubles(int64_t size) {
  float* x = malloc(2 * size * sizeof(float));
  const IngotTensor input = floats(x, &size), output = floats(x + size, &size);
  const IngotCall call = call_of("forward", &input, &output);
  for (int64_t i = 0; i < size; ++i) x[i] = (float)i;
  CHECK(api->call(context, &call) == INGOT_OK && api->context_message(context)[0] == '\0');
  for (int64_t i = 0; i < size; ++i) CHECK(x[size + i] == 2 * x[i]);
  free(x);
}

static void test_refusals(const char* path) {
  float x[8] = {0}, y[8];
  int64_t four = 4, five = 5, two = 2, negative = -1, vast = INT64_MAX;
  const IngotTensor input = floats(x, &four), output = floats(y, &four);
  IngotTensor bad;
  IngotCall call;
  set_up(path, NULL, 0);
#define REFUSES_INPUT(change, text) \
  bad = input, change;              \
  CHECK(refuses(call_of("forward", &bad, &output), text))
  REFUSES_INPUT(bad.dtype.bits = 64, "input x is float64 but must be float32");
  REFUSES_INPUT(bad.ndim = 0, "input x has rank 0 but must have rank 1");
  REFUSES_INPUT(bad.device.device_type = INGOT_DEVICE_CUDA, "input x is on cuda:0 but must be on cpu");
  REFUSES_INPUT(bad.shape = NULL, "null shape");
  REFUSES_INPUT(bad.shape = &negative, "negative or overflowing size: [-1]");
  REFUSES_INPUT(bad.shape = &vast, "negative or overflowing");
  REFUSES_INPUT(bad.data = NULL, "input x has null data");
#define REFUSES_OUTPUT(change, text) \
  bad = output, change;              \
  CHECK(refuses(call_of("forward", &input, &bad), text))
  REFUSES_OUTPUT(bad.shape = &five, "has shape [5] but must have shape [4]");
  REFUSES_OUTPUT(bad.strides = &two, "must be dense");
  REFUSES_OUTPUT(bad.byte_offset = 1, "aligned to 4 bytes");
  REFUSES_OUTPUT(bad.data = x + 3, "must not share memory with input x");
  REFUSES_OUTPUT(bad.data = NULL, "no allocate_output");
#define REFUSES_CALL(change, text)                    \
  call = call_of("forward", &input, &output), change; \
  CHECK(refuses(call, text))
  REFUSES_CALL(call.size = 0, "set it to sizeof(IngotCall)");
  REFUSES_CALL(call.entry = api->find_entry("missing"), "no entry point -1");
  REFUSES_CALL(call.input_count = 2, "forward takes 1 inputs but got 2");
  REFUSES_CALL(call.output_count = 0, "forward has 1 outputs");
  REFUSES_CALL(call.state = NULL, "state_create");
  check_doubles(5);
  tear_down();
}

static void test_other_versions_of_the_header(const char* path) {
  float x[1] = {4}, y[1];
  int64_t one = 1;
  const IngotTensor input = floats(x, &one), output = floats(y, &one);
  struct {
    IngotCall call;
    int64_t future;
  } newer;
  set_up(path, NULL, 0);
  newer.call = call_of("forward", &input, &output);
  newer.call.size = sizeof newer;
  newer.future = 0;
  CHECK(api->call(context, &newer.call) == INGOT_OK && y[0] == 8);
  newer.future = 1;
  CHECK(api->call(context, &newer.call) == INGOT_REFUSED && says("too old"));
  newer.call.size = offsetof(IngotCall, allocate_output);
  memset(&newer.call.allocate_output, 0xff, sizeof(IngotCall) - newer.call.size);
  CHECK(api->call(context, &newer.call) == INGOT_OK && INGOT_API_HAS(api, state_write));
  tear_down();
}

static void test_layouts(const char* path) {
  const float values[3] = {1, 2, 3};
  char bytes[1 + sizeof values];
  float y[3];
  int64_t three = 3, backwards = -1;
  IngotTensor input = floats(NULL, &three), output;
  set_up(path, NULL, 0);
  const IngotCall call = call_of("forward", &input, &output);
  CHECK(api->describe_outputs(context, &call, &output, 1) == INGOT_OK);
  CHECK(output.ndim == 1 && output.shape[0] == 3 && output.dtype.bits == 32 && output.data == NULL);
  output.data = y;
  memcpy(bytes + 1, values, sizeof values);
  input.data = bytes;
  input.byte_offset = 1 + 2 * sizeof(float);
  input.strides = &backwards;
  CHECK(api->call(context, &call) == INGOT_OK && y[0] == 6 && y[1] == 4 && y[2] == 2);
  tear_down();
}

static void test_states(const char* path) {
  float x[2] = {1, 2}, y[2], seen[2];
  int64_t two = 2;
  const IngotTensor input = floats(x, &two), output = floats(y, &two), view = floats(seen, &two);
  IngotState* other;
  set_up(path, NULL, 0);
  const IngotCall call = call_of("accumulate", &input, &output);
  CHECK(api->call(context, &call) == INGOT_OK && y[0] == 11 && y[1] == 22 &&
        api->context_has_written(context));
  CHECK(api->state_create(context, &other) == INGOT_OK && api->state_copy(context, other, state) == INGOT_OK);
  CHECK(api->state_write(context, state, "total", &input) == INGOT_OK);
  CHECK(api->call(context, &call) == INGOT_OK && y[1] == 4);
  CHECK(api->state_read(context, other, "total", &view) == INGOT_OK && seen[1] == 22);
  CHECK(api->state_reset(context, other) == INGOT_OK && api->context_wait(context) == INGOT_OK);
  CHECK(api->state_read(context, other, "total", &view) == INGOT_OK && seen[1] == 20);
  CHECK(api->state_read(context, other, "sum", &view) == INGOT_REFUSED && says("no buffer called 'sum'"));
  api->state_destroy(other);
  tear_down();
}

static void* cancel_soon(void* flag) {
  usleep(20000);
  __atomic_store_n((int32_t*)flag, 1, __ATOMIC_RELAXED);
  return NULL;
}

static void test_cancelling_an_endless_loop(const char* path) {
  float x[2] = {1, 1}, y[2];
  int64_t two = 2;
  const IngotTensor input = floats(x, &two), output = floats(y, &two);
  int32_t flag = 0;
  pthread_t canceller;
  set_up(path, NULL, 0);
  IngotCall call = call_of("square_until_large", &input, &output);
  call.cancel = &flag;
  CHECK(pthread_create(&canceller, NULL, cancel_soon, &flag) == 0);
  CHECK(api->call(context, &call) == INGOT_CANCELLED && !api->context_has_written(context));
  pthread_join(canceller, NULL);
  flag = 0;
  x[1] = 2;
  CHECK(api->call(context, &call) == INGOT_OK && y[1] == 256);
  tear_down();
}

static void* allocate_output(void* place, int32_t index, const IngotTensor* description, size_t bytes) {
  CHECK(index == 0 && bytes == description->shape[0] * sizeof(float) && bytes <= 1 << 20);
  return *(void**)place = malloc(bytes);
}

static void test_memory_limit(const char* path) {
  int64_t length = 50000000000;
  const IngotTensor input = {&length, {INGOT_DEVICE_CPU, 0}, 0, {INGOT_TYPE_INT, 64, 1}, NULL, NULL, 0};
  IngotTensor described;
  float* ramp = NULL;
  set_up(path, NULL, 1 << 20);
  IngotCall call = call_of("ramp", &input, NULL);
  call.allocate_output = allocate_output;
  call.allocate_output_user = &ramp;
  CHECK(api->describe_outputs(context, &call, &described, 1) == INGOT_OK && described.shape[0] == -1);
  CHECK(api->call(context, &call) == INGOT_OUT_OF_MEMORY && says("memory limit of 1048576"));
  length = 7;
  CHECK(api->call(context, &call) == INGOT_OK);
  tear_down();
  CHECK(ramp[6] == 6);
  free(ramp);
}

typedef struct {
  size_t live_bytes, allocations, loops;
} Usage;

static void* allocate(void* usage, size_t bytes, size_t alignment) {
  void* memory = NULL;
  ((Usage*)usage)->live_bytes += bytes;
  ((Usage*)usage)->allocations += 1;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

static void release(void* usage, void* memory, size_t bytes) {
  ((Usage*)usage)->live_bytes -= bytes;
  free(memory);
}

static void run_backwards(void* usage, int32_t count, void (*task)(void*, int32_t), void* closure) {
  ((Usage*)usage)->loops += 1;
  while (count > 0) task(closure, --count);
}

static void test_the_hosts_memory_and_threads(const char* path) {
  Usage usage = {0, 0, 0};
  const IngotModelOptions options = {.size = sizeof options,
                                     .threads = 4,
                                     .allocate = allocate,
                                     .release = release,
                                     .allocator_user = &usage,
                                     .parallel_for = run_backwards,
                                     .parallel_for_user = &usage};
  set_up(path, &options, 0);
  check_doubles(1 << 20);
  const size_t allocations = usage.allocations;
  check_doubles(1 << 20);
  CHECK(usage.loops >= 2 && process_status("Threads: %ld") == 1);
  CHECK(allocations > 0 && usage.allocations == allocations);
  tear_down();
  CHECK(usage.live_bytes == 0);
}

static void test_threads_start_late(const char* path) {
  const IngotModelOptions options = {.size = sizeof options, .threads = 3};
  set_up(path, &options, 0);
  check_doubles(8);
  CHECK(process_status("Threads: %ld") == 1);
  check_doubles(1 << 20);
  CHECK(process_status("Threads: %ld") == 3);
  tear_down();
}

static void test_capping_the_cpu_level(const char* path) {
  IngotModelOptions options = {.size = sizeof options, .max_cpu_level = 3};
  IngotModel* model;
  char message[200];
  set_up(path, &options, 0);
  CHECK(strcmp(api->model_target(loaded.model), "x86-64-v3") == 0);
  options.max_cpu_level = 2;
  CHECK(api->model_create(&options, &model, message, sizeof message) == INGOT_UNSUITABLE_HARDWARE);
  CHECK(model == NULL && strstr(message, "x86-64-v3") != NULL);
  tear_down();
}

int main(int count, char** words) {
  CHECK(count == 3);
#define RUN(name) \
  if (strcmp(words[2], #name) == 0) return test_##name(words[1]), 0
  RUN(refusals);
  RUN(other_versions_of_the_header);
  RUN(layouts);
  RUN(states);
  RUN(cancelling_an_endless_loop);
  RUN(memory_limit);
  RUN(the_hosts_memory_and_threads);
  RUN(threads_start_late);
  RUN(capping_the_cpu_level);
  return 2;
}
