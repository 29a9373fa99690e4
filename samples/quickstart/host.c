/* Loads the library compiled from mlp.pt2, calls it, and shows how it refuses a bad input. */
#include <dlfcn.h>
#include <ingot.h>
#include <math.h>
#include <stdio.h>

static int fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(int count, char** words) {
  if (count != 2) return fail("usage: host path/to/mlp.so");
  void* library = dlopen(words[1], RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) return fail(dlerror());
  IngotApiFunction query = (IngotApiFunction)dlsym(library, "ingot_api");
  const IngotApi* api = query != NULL ? query(INGOT_ABI_VERSION) : NULL;
  if (api == NULL) return fail("this is not an ingot library");

  /* Threads may share the model. Each needs its own context. */
  char message[256];
  IngotModel* model;
  IngotContext* context;
  if (api->model_create(NULL, &model, message, sizeof message) != INGOT_OK) return fail(message);
  if (api->context_create(model, NULL, &context, message, sizeof message) != INGOT_OK) return fail(message);

  float x[4] = {2.0575912f, -0.0354219f, 0.0627188f, -0.7663063f};
  const float from_pytorch[4] = {0.1871941f, 0.4829285f, -2.0368521f, 0.6964296f};
  float y[4];
  int64_t shape[2] = {1, 4};
  const IngotTensor input = {.data = x,
                             .device = {INGOT_DEVICE_CPU, 0},
                             .ndim = 2,
                             .dtype = {INGOT_TYPE_FLOAT, 32, 1},
                             .shape = shape};
  IngotTensor output;
  const IngotCall call = {
      .size = sizeof call, .inputs = &input, .input_count = 1, .outputs = &output, .output_count = 1};
  if (api->describe_outputs(context, &call, &output, 1) != INGOT_OK)
    return fail(api->context_message(context));
  output.data = y;
  if (api->call(context, &call) != INGOT_OK) return fail(api->context_message(context));

  printf("running on %s\n", api->model_target(model));
  for (int i = 0; i < 4; ++i) {
    printf("y[%d] = %9.6f   PyTorch gave %9.6f\n", i, y[i], from_pytorch[i]);
    if (!(fabsf(y[i] - from_pytorch[i]) < 1e-5f)) return fail("the results differ");
  }

  shape[1] = 3;
  if (api->call(context, &call) != INGOT_REFUSED) return fail("a row of 3 was not refused");
  printf("a row of 3 is refused: %s\n", api->context_message(context));

  api->context_destroy(context);
  api->model_destroy(model);
  return dlclose(library);
}
