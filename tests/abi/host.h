/* What the C hosts of the tests share. */
#ifndef INGOT_TESTS_HOST_H
#define INGOT_TESTS_HOST_H

#include <dlfcn.h>
#include <ingot.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                      \
  do {                                                                        \
    if (!(condition)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                                \
    }                                                                         \
  } while (0)

typedef struct {
  void* handle;
  const IngotApi* api;
  IngotModel* model;
} Loaded;

static inline Loaded load(const char* path, const IngotModelOptions* options) {
  Loaded loaded;
  IngotApiFunction query;
  loaded.handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  CHECK(loaded.handle != NULL);
  *(void**)&query = dlsym(loaded.handle, "ingot_api");
  CHECK(query != NULL && query(INGOT_ABI_VERSION + 1) == NULL);
  loaded.api = query(INGOT_ABI_VERSION);
  CHECK(loaded.api->model_create(options, &loaded.model, NULL, 0) == INGOT_OK);
  return loaded;
}

static inline void unload(Loaded loaded) {
  loaded.api->model_destroy(loaded.model);
  CHECK(dlclose(loaded.handle) == 0);
}

static inline IngotContext* create_context(Loaded loaded, const IngotContextOptions* options) {
  IngotContext* context;
  CHECK(loaded.api->context_create(loaded.model, options, &context, NULL, 0) == INGOT_OK);
  return context;
}

static inline IngotTensor floats(float* data, int64_t* size) {
  const IngotTensor tensor = {data, {INGOT_DEVICE_CPU, 0}, 1, {INGOT_TYPE_FLOAT, 32, 1}, size, NULL, 0};
  return tensor;
}

/* A field of /proc/self/status, such as "Threads: %ld". */
static inline long process_status(const char* format) {
  FILE* file = fopen("/proc/self/status", "r");
  char line[256];
  long value = -1;
  CHECK(file != NULL);
  while (fgets(line, sizeof line, file) != NULL && sscanf(line, format, &value) != 1) continue;
  fclose(file);
  return value;
}

#endif
