/* A host from the first release, beside that release's header. Neither file ever changes, and every later
 * library must serve it. Usage: host LIBRARY WEIGHTS The library has external weights, and computes `total +=
 * twice(x) * gain`, where `twice` is a custom operator. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ingot.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static int live_blocks, steps;

static IngotTensor floats(float* data, int64_t* size) {
  const IngotTensor tensor = {data, {INGOT_DEVICE_CPU, 0}, 1, {INGOT_TYPE_FLOAT, 32, 1}, size, NULL, 0};
  return tensor;
}

static IngotStatus twice(void* user, const IngotOperatorCall* call) {
  const IngotArgument* x = call->arguments;
  CHECK(user == &steps && call->argument_count == 1 && call->output_count == 1);
  CHECK(x->kind == INGOT_ARGUMENT_TENSOR && strcmp(x->name, "x") == 0);
  for (int64_t i = 0; i < x->tensor.shape[0]; ++i)
    ((float*)call->outputs->data)[i] = 2 * ((const float*)x->tensor.data)[i];
  return INGOT_OK;
}

static void* allocate(void* count, size_t bytes, size_t alignment) {
  void* memory = NULL;
  *(int*)count += 1;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

static void release(void* count, void* memory, size_t bytes) {
  CHECK(bytes > 0);
  *(int*)count -= 1;
  free(memory);
}

static void* place_output(void* place, int32_t index, const IngotTensor* description, size_t bytes) {
  CHECK(index == 0 && description->shape[0] == 2 && bytes == 2 * sizeof(float));
  return place;
}

static void count_step(void* count, const IngotStepRecord* record) {
  CHECK(record->size >= sizeof *record && record->end_ns >= record->begin_ns);
  *(int*)count += 1;
}

static void use(const IngotApi* api, IngotModel* model) {
  const IngotContextOptions limit = {.size = sizeof limit, .memory_limit = 1 << 20};
  float x[3] = {1, 2, 3}, y[2];
  int64_t two = 2, three = 3;
  int32_t is_cancelled = 0;
  IngotTensor input = floats(x, &two), output;
  IngotContext* context;
  IngotState *state, *copy;
  CHECK(api->context_create(model, &limit, &context, NULL, 0) == INGOT_OK);
  api->context_set_stream(context, NULL);
  CHECK(api->state_create(context, &state) == INGOT_OK && api->state_create(context, &copy) == INGOT_OK);
  IngotCall call = {
      .size = sizeof call, .inputs = &input, .input_count = 1, .state = state, .cancel = &is_cancelled};

  CHECK(api->describe_outputs(context, &call, &output, 1) == INGOT_OK && output.shape[0] == 2);
  output = floats(y, &two);
  call.outputs = &output;
  call.output_count = 1;
  CHECK(api->call(context, &call) == INGOT_OK && y[0] == 16 && y[1] == 40 &&
        api->context_has_written(context));
  CHECK(api->context_wait(context) == INGOT_OK);
  CHECK(api->state_copy(context, copy, state) == INGOT_OK);

  call.outputs = NULL;
  call.allocate_output = place_output;
  call.allocate_output_user = y;
  call.on_step = count_step;
  call.on_step_user = &steps;
  CHECK(api->state_write(context, state, "total", &input) == INGOT_OK);
  CHECK(api->call(context, &call) == INGOT_OK && y[0] == 7 && y[1] == 22 && steps > 0);
  CHECK(api->state_read(context, copy, "total", &output) == INGOT_OK && y[1] == 40);
  CHECK(api->state_reset(context, copy) == INGOT_OK);
  CHECK(api->state_read(context, copy, "total", &output) == INGOT_OK && y[1] == 20);

  is_cancelled = 1;
  CHECK(api->call(context, &call) == INGOT_CANCELLED);
  is_cancelled = 0;
  input.shape = &three;
  CHECK(api->call(context, &call) == INGOT_REFUSED && !api->context_has_written(context));
  CHECK(strstr(api->context_message(context), "x.0") != NULL);
  api->state_destroy(copy);
  api->state_destroy(state);
  api->context_destroy(context);
}

int main(int count, char** words) {
  float gain[2] = {3, 5}, total[2] = {10, 20};
  int64_t two = 2;
  const IngotWeight weights[] = {{"gain", floats(gain, &two)}, {"total", floats(total, &two)}};
  const IngotOperator operators[] = {{"frozen::twice", twice, &steps}};
  IngotModelOptions options = {.size = sizeof options,
                               .threads = 2,
                               .allocate = allocate,
                               .release = release,
                               .allocator_user = &live_blocks,
                               .operators = operators,
                               .operator_count = 1};
  IngotApiFunction query;
  IngotModel* model;
  char message[200];
  CHECK(count == 3);
  void* library = dlopen(words[1], RTLD_NOW | RTLD_LOCAL);
  CHECK(library != NULL);
  *(void**)&query = dlsym(library, "ingot_api");
  const IngotApi* api = query(1);
  CHECK(api != NULL && INGOT_API_HAS(api, context_wait) && api->signature()[0] == '{');
  CHECK(api->find_entry("forward") == 0 && api->input_count(0) == 1 && api->output_count(0) == 1);
  CHECK(api->model_create(&options, &model, message, sizeof message) == INGOT_REFUSED && message[0] != '\0');

  for (int from_file = 0; from_file < 2; ++from_file) {
    options.weights_path = from_file ? words[2] : NULL;
    options.weights = from_file ? NULL : weights;
    options.weight_count = from_file ? 0 : 2;
    CHECK(api->model_create(&options, &model, message, sizeof message) == INGOT_OK && live_blocks > 0);
    CHECK(api->model_threads(model) == 2 && strncmp(api->model_target(model), "x86-64-v", 8) == 0);
    use(api, model);
    api->model_destroy(model);
    CHECK(live_blocks == 0);
  }
  return dlclose(library);
}
