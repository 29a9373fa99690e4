/* A GPU server's habits, against mock_cuda.c. Usage: cuda_host LIBRARY CASE
 * tests/python/cuda/test_cuda_driver.py defines the programs, which map [n, 64, 64] to the same shape. */
#include <pthread.h>
#include <string.h>

#include "host.h"
#include "mock_cuda.h"

static Loaded loaded;
static const IngotApi* api;
static IngotContext* context;
static IngotState* state;

static CUstream new_stream(void) {
  CUstream stream;
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

static void call_on(IngotContext* chosen, CUstream stream, int64_t count) {
  int64_t shape[] = {count, 64, 64};
  IngotTensor input = floats((float*)(1L << 32), shape), output;
  const IngotCall call = {.size = sizeof call,
                          .inputs = &input,
                          .input_count = 1,
                          .state = state,
                          .outputs = &output,
                          .output_count = 1};
  input.ndim = 3;
  input.device.device_type = INGOT_DEVICE_CUDA;
  output = input;
  output.data = (float*)(1L << 34);
  api->context_set_stream(chosen, stream);
  if (api->call(chosen, &call) == INGOT_OK) return;
  fprintf(stderr, "%s\n", api->context_message(chosen));
  exit(1);
}

static void test_new_shapes_replay_on_changing_streams(void) {
  CUstream streams[] = {NULL, new_stream(), CU_STREAM_LEGACY, new_stream()};
  for (int turn = 0; turn < 30; ++turn) call_on(context, streams[turn % 4], 10 << turn / 3);
  CHECK(mock_counts.replays >= 20);
}

static void* call_on_own_stream(void* unused) {
  call_on(context, CU_STREAM_PER_THREAD, 10);
  return unused;
}

static void test_per_thread_streams_are_told_apart(void) {
  pthread_t thread;
  call_on_own_stream(NULL);
  CHECK(pthread_create(&thread, NULL, call_on_own_stream, NULL) == 0 && pthread_join(thread, NULL) == 0);
  call_on_own_stream(NULL);
}

static void test_captured_memory_lasts_as_long_as_the_graph(void) {
  CUstream stream = new_stream();
  const size_t before = mock_counts.bytes;
  for (int64_t count = 10; count <= 1000; count *= 10) {
    call_on(context, stream, count);
    mock_set_capturing(stream, 1);
    call_on(context, stream, count);
    call_on(context, stream, 2 * count);
    mock_set_capturing(stream, 0);
  }
  CHECK(api->context_release_workspace(context) == INGOT_OK);
  CHECK(mock_counts.captured_addresses > 0);
  mock_destroy_captured_graphs();
  api->context_destroy(create_context(loaded, NULL));
  CHECK(mock_counts.bytes == before);
}

static void test_workspace_is_given_back(void) {
  const size_t before = mock_counts.bytes;
  call_on(context, NULL, 1000);
  CHECK(api->context_workspace_bytes(context) >= 1000 * 64 * 64);
  CHECK(api->context_release_workspace(context) == INGOT_OK);
  CHECK(api->context_workspace_bytes(context) == 0 && mock_counts.bytes == before);
  call_on(context, NULL, 1000);
  for (int turn = 0; turn < 300; ++turn) call_on(context, NULL, 2);
  CHECK(mock_counts.bytes - before < 2 << 20);
}

static void test_a_state_orders_two_contexts(void) {
  IngotContext* contexts[] = {context, create_context(loaded, NULL)};
  CUstream streams[] = {new_stream(), new_stream()};
  for (int turn = 0; turn < 6; ++turn) call_on(contexts[turn % 2], streams[turn % 2], 10);
  api->context_destroy(contexts[1]);
}

static void test_a_large_batch_is_multiplied_in_parts(void) {
  call_on(context, NULL, 140000);
  CHECK(mock_counts.products == 140000);
}

static int operator_calls, launches_before;

static IngotStatus run_operator(void* user, const IngotOperatorCall* call) {
  const IngotTensor *x = &call->arguments[0].tensor, *gain = &call->arguments[2].tensor;
  CHECK(x->device.device_type == INGOT_DEVICE_CUDA &&
        call->outputs[0].device.device_type == INGOT_DEVICE_CUDA);
  CHECK(gain->device.device_type == INGOT_DEVICE_CPU && *(const double*)gain->data == 0.5);
  (void)user;
  CHECK(mock_counts.launches > launches_before); /* What computes x is on the stream. */
  const CUlaunchConfig config = {.hStream = call->stream};
  ++operator_calls;
  return cuLaunchKernelEx(&config, NULL, NULL, NULL);
}

static void test_an_operator_joins_the_calls_stream(void) {
  for (int turn = 0; turn < 3; ++turn) {
    launches_before = mock_counts.launches;
    call_on(context, new_stream(), 10);
  }
  CHECK(operator_calls == 3);
}

int main(int count, char** arguments) {
  const IngotOperator stretch = {"sample::stretch", run_operator, NULL};
  const IngotModelOptions options = {
      .size = sizeof options, .weights_path = getenv("WEIGHTS"), .operators = &stretch, .operator_count = 1};
  char message[512];
  IngotApiFunction query;
  CHECK(count == 3 && (loaded.handle = dlopen(arguments[1], RTLD_NOW)) != NULL);
  *(void**)&query = dlsym(loaded.handle, "ingot_api");
  api = loaded.api = query(INGOT_ABI_VERSION);
  if (api->model_create(&options, &loaded.model, message, sizeof message) != INGOT_OK)
    return puts(message) < 0;
  context = create_context(loaded, NULL);
  CHECK(api->state_create(context, &state) == INGOT_OK);
#define RUN(name) \
  if (strcmp(arguments[2], #name) == 0) test_##name(), puts("passed")
  RUN(new_shapes_replay_on_changing_streams);
  RUN(per_thread_streams_are_told_apart);
  RUN(captured_memory_lasts_as_long_as_the_graph);
  RUN(workspace_is_given_back);
  RUN(a_state_orders_two_contexts);
  RUN(an_operator_joins_the_calls_stream);
  RUN(a_large_batch_is_multiplied_in_parts);
  api->state_destroy(state);
  api->context_destroy(context);
  unload(loaded);
  CHECK(mock_counts.bytes == 0);
  return 0;
}
