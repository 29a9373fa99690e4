/* A busy server's life. Usage: stress LOADS LIBRARY...
 * Each library maps rows of `width` floats to rows as wide, and LIBRARY.rows holds `known_rows` inputs and
 * then PyTorch's outputs for them. It prints how many kilobytes the loads added. */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

enum { caller_count = 8, most_libraries = 32, width = 64, known_rows = 7, threaded_rows = 256 };

static const IngotModelOptions three_threads = {.size = sizeof three_threads, .threads = 3};
static char** paths;
static int library_count;
static Loaded models[most_libraries];
static struct {
  float inputs[known_rows][width], outputs[known_rows][width];
} known[most_libraries];

static void read_known_rows(int library) {
  char path[4096];
  snprintf(path, sizeof path, "%s.rows", paths[library]);
  FILE* file = fopen(path, "rb");
  CHECK(file != NULL && fread(&known[library], sizeof known[library], 1, file) == 1);
  fclose(file);
}

static void check_call(Loaded loaded, IngotContext* context, int library, int64_t rows) {
  int64_t shape[2] = {rows, width};
  float *x = malloc(rows * width * sizeof(float)), *y = malloc(rows * width * sizeof(float));
  IngotTensor input = floats(x, shape), output = floats(y, shape);
  const IngotCall call = {
      .size = sizeof call, .inputs = &input, .input_count = 1, .outputs = &output, .output_count = 1};
  input.ndim = output.ndim = 2;
  for (int64_t i = 0; i < rows * width; ++i) x[i] = known[library].inputs[i / width % known_rows][i % width];
  CHECK(loaded.api->call(context, &call) == INGOT_OK);
  for (int64_t i = 0; i < rows * width; ++i)
    CHECK(fabsf(y[i] - known[library].outputs[i / width % known_rows][i % width]) < 1e-4f);
  free(x);
  free(y);
}

static void check_model(Loaded loaded, int library, int64_t rows) {
  IngotContext* context = create_context(loaded, NULL);
  check_call(loaded, context, library, 1);
  check_call(loaded, context, library, rows);
  loaded.api->context_destroy(context);
}

static void with_callers(void* (*caller)(void*), void (*meanwhile)(void)) {
  pthread_t threads[caller_count];
  for (intptr_t i = 0; i < caller_count; ++i) CHECK(pthread_create(&threads[i], NULL, caller, (void*)i) == 0);
  meanwhile();
  for (int i = 0; i < caller_count; ++i) pthread_join(threads[i], NULL);
}

static void* call_every_model(void* number) {
  for (int i = 0; i < library_count; ++i) {
    check_model(models[i], i, (i + (intptr_t)number) % 4 == 0 ? threaded_rows + i : 2 + i);
  }
  return NULL;
}

/* The child has none of the parent's threads, which may have been in the middle of a loop. */
static void fork_children(void) {
  for (int i = 0; i < 4; ++i) {
    int status;
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
      check_model(models[i], i, threaded_rows);
      CHECK(process_status("Threads: %ld") >= three_threads.threads);
      unload(models[i]);
      unload(models[i + 1]);
      _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
}

/* The version that serves now. An old one is unloaded by its last user. */
typedef struct {
  Loaded loaded;
  int library;
  int users;
} Version;
static Version* current;
static int calls_served;
static pthread_mutex_t current_lock = PTHREAD_MUTEX_INITIALIZER;

/* ThreadSanitizer cannot see the lock inside dlopen and dlclose. */
static pthread_mutex_t loader_lock = PTHREAD_MUTEX_INITIALIZER;

static void let_go(Version* version) {
  if (version == NULL || __atomic_sub_fetch(&version->users, 1, __ATOMIC_ACQ_REL) > 0) return;
  pthread_mutex_lock(&loader_lock);
  unload(version->loaded);
  pthread_mutex_unlock(&loader_lock);
  free(version);
}

static void serve(int library) {
  Version *next = NULL, *previous;
  if (library >= 0) {
    next = malloc(sizeof *next);
    pthread_mutex_lock(&loader_lock);
    *next = (Version){load(paths[library], &three_threads), library, 1};
    pthread_mutex_unlock(&loader_lock);
  }
  pthread_mutex_lock(&current_lock);
  previous = current;
  current = next;
  pthread_mutex_unlock(&current_lock);
  let_go(previous);
}

static void* call_current_version(void* number) {
  for (;;) {
    pthread_mutex_lock(&current_lock);
    Version* version = current;
    if (version != NULL) __atomic_add_fetch(&version->users, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&current_lock);
    if (version == NULL) return NULL;
    check_model(version->loaded, version->library, number == NULL ? threaded_rows : 9);
    let_go(version);
    __atomic_add_fetch(&calls_served, 1, __ATOMIC_RELAXED);
  }
}

static void swap_versions(void) {
  for (int i = 1; i < 10; ++i) {
    const int served = __atomic_load_n(&calls_served, __ATOMIC_RELAXED);
    while (__atomic_load_n(&calls_served, __ATOMIC_RELAXED) < served + caller_count) usleep(100);
    serve(i % library_count);
  }
  serve(-1);
}

static void load_and_unload(int times) {
  for (int i = 0; i < times; ++i) {
    const Loaded loaded = load(paths[i % library_count], &three_threads);
    check_model(loaded, i % library_count, i % 50 == 0 ? threaded_rows : 3);
    unload(loaded);
  }
}

int main(int count, char** words) {
  paths = words + 2;
  library_count = count - 2;
  CHECK(library_count > 4 && library_count <= most_libraries);

  for (int i = 0; i < library_count; ++i) read_known_rows(i);
  for (int i = 0; i < library_count; ++i) models[i] = load(paths[i], &three_threads);
  with_callers(call_every_model, fork_children);
  for (int i = 0; i < library_count; ++i) unload(models[i]);

  serve(0);
  with_callers(call_current_version, swap_versions);

  load_and_unload(60);
  const long before = process_status("VmRSS: %ld");
  load_and_unload(atoi(words[1]));
  printf("%ld\n", process_status("VmRSS: %ld") - before);
  return 0;
}
