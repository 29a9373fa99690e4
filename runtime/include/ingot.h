/* The C ABI of a library made by `ingot compile`. C99; a host needs no other file.
 *
 * A library exports one function, `ingot_api`. Nothing in it throws, aborts or prints. A call, with its
 * callbacks, runs in the default floating-point environment, and leaves the caller's as it was.
 *
 * The ABI only grows. Every struct that starts with `size` may gain fields at its end: zero it, then set
 * `size` to its sizeof. Zero is always the default, and a library refuses a set field that it does not know.
 */
#ifndef INGOT_H
#define INGOT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C. */

#define INGOT_ABI_VERSION 1

/* Tensors are DLPack's DLTensor. Include dlpack.h first to use that very type. */
#ifdef DLPACK_DLPACK_H_
typedef DLDevice IngotDevice;
typedef DLDataType IngotDataType;
typedef DLTensor IngotTensor;
#else
typedef struct IngotDevice {
  int32_t device_type; /* INGOT_DEVICE_* */
  int32_t device_id;
} IngotDevice;

typedef struct IngotDataType {
  uint8_t code;   /* INGOT_TYPE_* */
  uint8_t bits;   /* 8 for a bool. */
  uint16_t lanes; /* Always 1. */
} IngotDataType;

typedef struct IngotTensor {
  void* data;
  IngotDevice device;
  int32_t ndim;
  IngotDataType dtype;
  int64_t* shape;
  int64_t* strides; /* In elements. Null means dense and row-major. */
  uint64_t byte_offset;
} IngotTensor;
#endif

enum { INGOT_DEVICE_CPU = 1, INGOT_DEVICE_CUDA = 2 };
enum {
  INGOT_TYPE_INT = 0,
  INGOT_TYPE_UINT = 1,
  INGOT_TYPE_FLOAT = 2,
  INGOT_TYPE_BFLOAT = 4,
  INGOT_TYPE_COMPLEX = 5,
  INGOT_TYPE_BOOL = 6,
  INGOT_TYPE_FLOAT8_E4M3FN = 10,
  INGOT_TYPE_FLOAT8_E5M2 = 12,
  INGOT_TYPE_FLOAT8_E8M0FNU = 14
};

/* A context still works after any of these. */
typedef int32_t IngotStatus;
enum {
  INGOT_OK = 0,
  INGOT_REFUSED = 1,       /* A bad argument or a failed guard. State and inputs are as they were. */
  INGOT_FAILED_MIDWAY = 2, /* The same, but the state (until reset) and mutated inputs are unspecified. */
  INGOT_CANCELLED = 3,
  INGOT_OUT_OF_MEMORY = 4,
  INGOT_UNSUITABLE_HARDWARE = 5,
  INGOT_DEVICE_ERROR = 6
};

typedef struct IngotModel IngotModel;     /* Weights and threads. Any number of threads may share one. */
typedef struct IngotContext IngotContext; /* Workspace and the last message. One call at a time. */
typedef struct IngotState IngotState;     /* The program's mutable buffers. One call at a time. */

/* An entry of a state dict: dense, and in host memory. */
typedef struct IngotWeight {
  const char* name;
  IngotTensor tensor;
} IngotWeight;

enum {
  INGOT_ARGUMENT_NONE = 0,
  INGOT_ARGUMENT_TENSOR = 1, /* Dense, on the model's device, and not to be written. */
  INGOT_ARGUMENT_NUMBER = 2, /* `tensor` is on the host, has rank 0, and is int64, float64 or bool. */
  INGOT_ARGUMENT_TEXT = 3,   /* `tensor` is the UTF-8 bytes on the host, with no zero after them. */
  INGOT_ARGUMENT_LIST = 4    /* The next `item_count` arguments are its items. */
};

typedef struct IngotArgument {
  const char* name; /* As in the operator's schema. */
  int32_t kind;
  int32_t item_count;
  IngotTensor tensor;
} IngotArgument;

/* One use of a custom operator. An argument that the model left at its default may be absent. */
typedef struct IngotOperatorCall {
  size_t size;
  const IngotArgument* arguments;
  const IngotTensor* outputs; /* Dense, for the operator to fill. */
  int32_t argument_count;
  int32_t output_count;
  char* message; /* For why it fails. */
  size_t message_capacity;
  /* On CUDA, the call's stream, which may be capturing. Work enqueued there follows what computes the
   * arguments and precedes what reads the outputs, so the operator need not wait. */
  void* stream;
} IngotOperatorCall;

typedef struct IngotOperator {
  const char* name; /* "mylib::shrink" */
  /* Runs on the thread that calls the model. Anything but INGOT_OK fails that call as a guard would. */
  IngotStatus (*run)(void* user, const IngotOperatorCall* call);
  void* user;
} IngotOperator;

typedef struct IngotModelOptions {
  size_t size;
  int32_t threads;       /* 0: as many as the affinity mask and the cgroup quota allow. */
  int32_t max_cpu_level; /* 3 keeps to x86-64-v3. 0: the variable INGOT_MAX_CPU_LEVEL, or else no cap. */
  int32_t device_id;     /* The CUDA device. */
  int32_t reserved;

  /* Workspace, state and external weights, on the model's device. Give both or neither. `allocate` returns
   * null to fail. */
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*release)(void* user, void* memory, size_t bytes);
  void* allocator_user;

  /* Replaces the library's threads. Runs task(closure, i) once for each i below `count`, in any order and on
   * any threads, and returns when all are done. `count` is at most `threads`. */
  void (*parallel_for)(void* user, int32_t count, void (*task)(void* closure, int32_t index), void* closure);
  void* parallel_for_user;

  /* For a library compiled with --weights external: a safetensors file, or else tensors. They are read only
   * while the model is created. */
  const char* weights_path;
  const IngotWeight* weights;
  size_t weight_count;

  /* At least those that the signature lists. */
  const IngotOperator* operators;
  size_t operator_count;
} IngotModelOptions;

typedef struct IngotContextOptions {
  size_t size;
  uint64_t memory_limit; /* Bytes of workspace plus one call's allocated outputs. 0: no limit. */
  /* 1: a CUDA call does not wait for its checks on data. If one fails, the call's outputs are unspecified,
   * and the context's next call, state function or `context_wait` reports that in place of its own work. */
  uint64_t defer_checks;
} IngotContextOptions;

/* One run of one step of a program. */
typedef struct IngotStepRecord {
  size_t size;
  int64_t step;     /* An index into the entry's "steps" in the signature. */
  int64_t begin_ns; /* On CLOCK_MONOTONIC. */
  int64_t end_ns;
  double flops;
  double bytes;
} IngotStepRecord;

/* Inputs and outputs are the leaves of the signature, in its order. A Python number is a host tensor of rank
 * 0 and type int64, float64 or bool. */
typedef struct IngotCall {
  size_t size;
  int32_t entry; /* An index into the signature's "entries". */
  int32_t input_count;
  const IngotTensor* inputs; /* With any strides. */
  IngotState* state;         /* Required when the signature lists any. */

  /* The caller's buffers: dense, of exactly the result's shape, and apart from the inputs. An output whose
   * `data` is null, or every output if `outputs` is null, comes from `allocate_output`. */
  const IngotTensor* outputs;
  int32_t output_count;
  int32_t reserved;

  /* Returns room for output `index`, aligned at least to its element (on CUDA to 16 bytes; 64 is fastest), or
   * null to fail the call. Null is fine when `bytes` is 0. `description` lasts until it returns. It runs on
   * the calling thread. The memory is the host's, also when the call fails later. */
  void* (*allocate_output)(void* user, int32_t index, const IngotTensor* description, size_t bytes);
  void* allocate_output_user;

  /* Polled between kernels and loop turns, and inside long CPU kernels. Any thread may store a nonzero value,
   * atomically, to cancel. */
  const int32_t* cancel;

  /* Called after each step. On CUDA this makes every step wait for the device. */
  void (*on_step)(void* user, const IngotStepRecord* record);
  void* on_step_user;
} IngotCall;

typedef struct IngotApi {
  size_t size; /* See INGOT_API_HAS. */

  /* These four need no model. The signature is JSON. A lookup that finds nothing returns -1. */
  const char* (*signature)(void);
  int32_t (*find_entry)(const char* name);
  int32_t (*input_count)(int32_t entry);
  int32_t (*output_count)(int32_t entry);

  /* `options` and `message` may be null. Destroy a model after its contexts and states; then dlclose is safe.
   * Destroying null does nothing. */
  IngotStatus (*model_create)(const IngotModelOptions* options, IngotModel** model, char* message,
                              size_t message_capacity);
  void (*model_destroy)(IngotModel* model);
  const char* (*model_target)(const IngotModel* model); /* The code chosen: "x86-64-v3", "arm64", "cuda". */
  int32_t (*model_threads)(const IngotModel* model);

  IngotStatus (*context_create)(IngotModel* model, const IngotContextOptions* options, IngotContext** context,
                                char* message, size_t message_capacity);
  void (*context_destroy)(IngotContext* context);
  /* The CUDA stream of all later work. A CUDA call returns once its work is enqueued. */
  void (*context_set_stream)(IngotContext* context, void* stream);
  /* Why the last function given this context failed, or "". It lasts until the next one. */
  const char* (*context_message)(const IngotContext* context);
  /* Whether the last call, however it ended, may have changed its state or an input. */
  int32_t (*context_has_written)(const IngotContext* context);

  IngotStatus (*call)(IngotContext* context, const IngotCall* call);
  /* Checks the inputs, reading the data of Python numbers only, and describes all outputs with null `data`. A
   * size that depends on data is -1. The shapes last until this is next called on `context`. */
  IngotStatus (*describe_outputs)(IngotContext* context, const IngotCall* call, IngotTensor* outputs,
                                  int32_t output_count);

  /* A state belongs to the model: the context only lends its stream and takes the message. */
  IngotStatus (*state_create)(IngotContext* context, IngotState** state);
  void (*state_destroy)(IngotState* state);
  IngotStatus (*state_reset)(IngotContext* context, IngotState* state);
  IngotStatus (*state_copy)(IngotContext* context, IngotState* to, const IngotState* from);
  /* The tensor is dense, has the buffer's type and shape, and is on the host or the model's device. */
  IngotStatus (*state_read)(IngotContext* context, const IngotState* state, const char* name,
                            const IngotTensor* to);
  IngotStatus (*state_write)(IngotContext* context, IngotState* state, const char* name,
                             const IngotTensor* from);

  /* Waits until the device has done the context's work, and reports a deferred check that failed. */
  IngotStatus (*context_wait)(IngotContext* context);

  /* For a host that cannot keep a flag up to date: all later calls run `check` as they begin, every few
   * steps and inside long CPU kernels, and a nonzero result cancels. It must be quick, and any of a call's
   * threads may run it, several at once. Null removes it. */
  void (*context_set_cancel_check)(IngotContext* context, int32_t (*check)(void* user), void* user);

  /* The workspace that the context holds, and giving it back once the context's work is done. That of a graph
   * which the host has captured is apart from it. A deferred check stays pending. */
  uint64_t (*context_workspace_bytes)(const IngotContext* context);
  IngotStatus (*context_release_workspace)(IngotContext* context);

  /* One call for each of `count` different states. Every input and output has one more axis in front, with a
   * row for each state, and `call->state` is null. A refusal names its row and leaves all states as they
   * were. */
  IngotStatus (*call_batch)(IngotContext* context, const IngotCall* call, IngotState* const* states,
                            int32_t count);
} IngotApi;

/* Whether a library, which may be older than this header, has a function. */
#define INGOT_API_HAS(api, function) ((api)->size > offsetof(IngotApi, function))

/* Give INGOT_ABI_VERSION. Returns null if the library does not speak that version. */
typedef const IngotApi* (*IngotApiFunction)(uint32_t version);
const IngotApi* ingot_api(uint32_t version);

/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif /* INGOT_H */
