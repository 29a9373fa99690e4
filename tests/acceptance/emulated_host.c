/* Calls the library argv[1] with argv[2] threads for emulated.py, which speaks to it in 64-bit words.
 *
 * A request is the memory that the inputs lie in, as a count of blocks and each one's size and bytes, then a
 * count of inputs and each one's block, offset, type, rank, sizes and strides. The answer is a message, which
 * is empty unless the call failed, the blocks as they are now, and each output's type, rank, sizes and bytes.
 */
#include <dlfcn.h>
#include <ingot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { most_axes = 64 };

typedef struct {
  char* data;
  size_t bytes;
} Block;

typedef struct {
  Block block;
  int64_t description[2 + most_axes];
} Output;

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "emulated host: %s\n", what);
  exit(1);
}

static int64_t read_word(void) {
  int64_t word;
  if (fread(&word, sizeof word, 1, stdin) != 1) exit(0);
  return word;
}

static Block read_block(void) {
  const size_t bytes = read_word();
  const Block block = {malloc(bytes), bytes};
  require(fread(block.data, 1, bytes, stdin) == bytes, "a request is cut short");
  return block;
}

static void write_block(const void* data, size_t bytes) {
  fwrite(&bytes, sizeof bytes, 1, stdout);
  fwrite(data, 1, bytes, stdout);
}

static IngotTensor read_input(const Block* blocks, int64_t* axes) {
  IngotTensor input = {.data = blocks[read_word()].data, .device = {INGOT_DEVICE_CPU, 0}};
  input.byte_offset = read_word();
  const int64_t type = read_word();
  memcpy(&input.dtype, &type, sizeof input.dtype);
  input.ndim = read_word();
  for (int i = 0; i < 2 * input.ndim; ++i) axes[i] = read_word();
  input.shape = axes;
  input.strides = axes + input.ndim;
  return input;
}

static void* allocate_output(void* user, int32_t index, const IngotTensor* description, size_t bytes) {
  Output* output = (Output*)user + index;
  memcpy(&output->description[0], &description->dtype, sizeof description->dtype);
  output->description[1] = description->ndim;
  for (int i = 0; i < description->ndim; ++i) output->description[2 + i] = description->shape[i];
  free(output->block.data);
  output->block = (Block){malloc(bytes), bytes};
  return output->block.data;
}

static void answer_request(const IngotApi* api, IngotContext* context, IngotState* state) {
  const int block_count = read_word();
  Block blocks[block_count + 1];
  for (int i = 0; i < block_count; ++i) blocks[i] = read_block();
  const int input_count = read_word(), output_count = api->output_count(0);
  IngotTensor inputs[input_count + 1];
  int64_t axes[input_count + 1][2 * most_axes];
  for (int i = 0; i < input_count; ++i) inputs[i] = read_input(blocks, axes[i]);
  Output outputs[output_count + 1];
  memset(outputs, 0, sizeof outputs);

  const IngotCall call = {.size = sizeof call,
                          .input_count = input_count,
                          .inputs = inputs,
                          .state = state,
                          .allocate_output = allocate_output,
                          .allocate_output_user = outputs};
  const char* message = api->call(context, &call) == INGOT_OK ? "" : api->context_message(context);
  write_block(message, strlen(message));
  for (int i = 0; i < block_count; ++i) {
    write_block(blocks[i].data, blocks[i].bytes);
    free(blocks[i].data);
  }
  for (int i = 0; i < output_count; ++i) {
    write_block(outputs[i].description, (2 + outputs[i].description[1]) * sizeof(int64_t));
    write_block(outputs[i].block.data, outputs[i].block.bytes);
    free(outputs[i].block.data);
  }
  fflush(stdout);
}

int main(int count, char** words) {
  require(count == 3, "give a library and a number of threads");
  void* library = dlopen(words[1], RTLD_NOW | RTLD_LOCAL);
  require(library != NULL, dlerror());
  const IngotApi* api = ((IngotApiFunction)dlsym(library, "ingot_api"))(INGOT_ABI_VERSION);
  const IngotModelOptions options = {.size = sizeof options, .threads = atoi(words[2])};
  char message[1024];
  IngotModel* model;
  IngotContext* context;
  IngotState* state;
  require(api->model_create(&options, &model, message, sizeof message) == INGOT_OK, message);
  require(api->context_create(model, NULL, &context, message, sizeof message) == INGOT_OK, message);
  require(api->state_create(context, &state) == INGOT_OK, "no state");
  write_block(api->signature(), strlen(api->signature()));
  fflush(stdout);
  for (;;) answer_request(api, context, state);
}
