/* Stands in for the compiled CPU library LIBRARY, and runs it with every input, output, state buffer and
 * block of workspace between pages that fault. Each lies against the pages after it or, if AT_START, those
 * before it. The slack on its other side must stay unwritten, and fresh memory holds NaNs. One thread may
 * call it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ingot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { page = 4096, fence_bytes = 1 << 20, filling = 0xff };

static const IngotApi* real;
static IngotModel* model;
static char message[2048];

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "fence: %s\n", what);
  abort();
}

static size_t whole_pages(size_t bytes) { return (bytes + page - 1) / page * page; }

static void* allocate(void* user, size_t bytes, size_t alignment) {
  const size_t room = whole_pages(bytes);
  char* mapping = mmap(NULL, room + 2 * fence_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping + fence_bytes, room, PROT_READ | PROT_WRITE) != 0)
    return NULL;
  memset(mapping + fence_bytes, filling, room);
  return mapping + fence_bytes + (AT_START ? 0 : (room - bytes) / alignment * alignment);
}

static void release(void* user, void* memory, size_t bytes) {
  unsigned char *data = memory, *first = data - (uintptr_t)data % page, *end = first + whole_pages(bytes);
  for (const unsigned char* byte = first; byte < data; ++byte)
    require(*byte == filling, "a write before a buffer");
  for (const unsigned char* byte = data + bytes; byte < end; ++byte)
    require(*byte == filling, "a write past a buffer");
  munmap(first - fence_bytes, whole_pages(bytes) + 2 * fence_bytes);
}

/* The host's memory, and what the library gets in its place. */
typedef struct {
  char *hosts, *fenced;
  size_t bytes;
} Twin;

static void write_back(Twin twin) {
  if (twin.fenced == NULL) return;
  if (twin.bytes > 0 && memcmp(twin.hosts, twin.fenced, twin.bytes) != 0)
    memcpy(twin.hosts, twin.fenced, twin.bytes);
  release(NULL, twin.fenced, twin.bytes);
}

static Twin reach_of(const IngotTensor* tensor) {
  const int64_t width = tensor->dtype.bits / 8;
  int64_t low = 0, high = width, dense = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; dense *= tensor->shape[axis--]) {
    const int64_t step =
        (tensor->shape[axis] - 1) * (tensor->strides ? tensor->strides[axis] : dense) * width;
    *(step < 0 ? &low : &high) += step;
  }
  return (Twin){(char*)tensor->data + tensor->byte_offset + low, NULL, dense == 0 ? 0 : high - low};
}

/* Inputs that share memory stay where they are, since the library has to notice that. */
static void fence_inputs(IngotTensor* inputs, Twin* twins, int count) {
  for (int i = 0; i < count; ++i) twins[i] = reach_of(&inputs[i]);
  for (int i = 0; i < count; ++i) {
    Twin* twin = &twins[i];
    int overlaps = 0;
    for (const Twin* other = twins; other < twins + count; ++other)
      overlaps |= other != twin && other->hosts < twin->hosts + twin->bytes &&
                  twin->hosts < other->hosts + other->bytes;
    if (overlaps || inputs[i].data == NULL) continue;
    twin->fenced = allocate(NULL, twin->bytes, 1);
    require(twin->fenced != NULL, "no memory for an input");
    memcpy(twin->fenced, twin->hosts, twin->bytes);
    inputs[i].data = twin->fenced + ((char*)inputs[i].data - twin->hosts);
  }
}

typedef struct {
  const IngotCall* hosts;
  Twin* twins;
} Outputs;

static void* allocate_output(void* user, int32_t index, const IngotTensor* description, size_t bytes) {
  const Outputs* outputs = user;
  Twin* twin = &outputs->twins[index];
  twin->hosts =
      outputs->hosts->allocate_output(outputs->hosts->allocate_output_user, index, description, bytes);
  twin->bytes = bytes;
  return twin->fenced = twin->hosts != NULL || bytes == 0 ? allocate(NULL, bytes, 1) : NULL;
}

/* Each call has a new context, because one that is kept has blocks left from larger calls. */
static IngotStatus call(IngotContext* unused, const IngotCall* hosts) {
  const int input_count = hosts->input_count, count = input_count + real->output_count(hosts->entry);
  IngotTensor inputs[input_count + 1];
  Twin twins[count + 1];
  Outputs outputs = {hosts, twins + input_count};
  IngotCall fenced = *hosts;
  IngotContext* context;
  require(hosts->outputs == NULL, "outputs must come from allocate_output");
  require(real->context_create(model, NULL, &context, NULL, 0) == INGOT_OK, "no context");
  memset(twins, 0, sizeof twins);
  for (int i = 0; i < input_count; ++i) inputs[i] = hosts->inputs[i];
  fence_inputs(inputs, twins, input_count);
  fenced.inputs = inputs;
  fenced.allocate_output = allocate_output;
  fenced.allocate_output_user = &outputs;
  const IngotStatus status = real->call(context, &fenced);
  snprintf(message, sizeof message, "%s", real->context_message(context));
  real->context_destroy(context);
  for (int i = 0; i < count; ++i) write_back(twins[i]);
  return status;
}

static const char* context_message(const IngotContext* context) {
  return *real->context_message(context) != '\0' ? real->context_message(context) : message;
}

static IngotStatus model_create(const IngotModelOptions* hosts, IngotModel** made, char* text,
                                size_t capacity) {
  IngotModelOptions options = *hosts;
  options.allocate = allocate;
  options.release = release;
  const IngotStatus status = real->model_create(&options, made, text, capacity);
  model = *made;
  return status;
}

const IngotApi* ingot_api(uint32_t version) {
  static IngotApi api;
  void* library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
  require(library != NULL, dlerror());
  real = ((IngotApiFunction)dlsym(library, "ingot_api"))(version);
  api = *real;
  api.model_create = model_create;
  api.context_message = context_message;
  api.call = call;
  return &api;
}
