// What a CUDA model's generated host code and the runtime know of each other. It includes no system header.
//
// Work is not launched but queued, until the host needs a value or the call ends. The runtime can then see
// that it has met the same sequence before, and replay it as a graph.
#pragma once

#include "kernels/cuda/shared.h"
#include "runtime/program.h"

namespace ingot::cuda {

struct Image {
  int architecture;  // 90 for sm_90.
  bool is_ptx;
  const void* const* parts;
};

struct NamedKernel {
  const char* name;
  int part;
};

struct Module {
  const Image* images;  // Cubins before PTX.
  int image_count;
  int part_count;  // Of each image.
  const NamedKernel* kernels;
  int kernel_count;
  bool allows_tf32;
};

extern const Module module;      // Defined by generated code.
extern const rt::Device device;  // For Program::device.

// The runtime's own kernels come first in Module::kernels.
enum BuiltInKernel : u8 { copy_kernel, publish_kernel, store_kernel };

struct Launch {
  int kernel;
  int threads;
  i64 blocks;  // Nothing is launched for 0.
  int shared_bytes = 0;
  bool is_cooperative = false;  // All blocks are resident at once, so they can wait for each other.
  int most_spread = 1;          // Up to this many blocks for each multiprocessor are spread evenly.
};

// A kernel's parameter of any scalar type.
struct Word {
  template <class T>
  // NOLINTBEGIN(bugprone-sizeof-expression): a pointer is a parameter too.
  Word(T value) {  // NOLINT(google-explicit-constructor)
    static_assert(sizeof value <= sizeof bits);
    __builtin_memcpy(&bits, &value, sizeof value);
  }
  // NOLINTEND(bugprone-sizeof-expression)
  u64 bits = 0;
};

// Each function that can fail records the status and message in the call and returns false.

// `parameters` is an array of words, or one struct.
bool launch(rt::Call* call, const Launch& shape, const void* parameters, int bytes);

template <class Problem>
bool launch_problem(rt::Call* call, const Launch& shape, const Problem& problem) {
  return launch(call, shape, &problem, sizeof problem);
}

int multiprocessors(rt::Call* call);
int shared_bytes_of_multiprocessor(rt::Call* call);
bool weights_outgrow_cache(rt::Call* call);
i64 resident_blocks(rt::Call* call, int kernel, int threads);
Signals* signals(rt::Call* call);

// Announces a check that the next kernel makes, and gives the number that it reports on failure (or 0, if
// nobody would hear). With `shows_value`, the first "{}" of `text` takes the kernel's value.
u32 expect(rt::Call* call, const char* text, bool shows_value, const rt::Shown* values, int count);

// Waits for all work, and reads up to 8 bytes.
bool fetch(rt::Call* call, void* to, const void* from, int bytes);

// Hands a long queue to the stream, so that a loop of any length needs little memory and no huge graph.
bool pace_queue(rt::Call* call);

// Strides count elements. Those of rows and columns describe a dense matrix, possibly with padding.
struct Matrices {
  const void* data;
  i64 batch_stride, row_stride, column_stride;
};

// [batch, rows, depth] x [batch, depth, columns] + bias[columns] + residual, through cuBLASLt. Bytes lie
// along the depth on both sides, and the depth and the columns are then multiples of 16.
struct MatrixProduct {
  Matrices left, right;
  const void* bias;      // Or null.
  const void* residual;  // Like the result, or null.
  void* result;          // Dense.
  i64 batch, rows, columns, depth;
  // DTypes. No byte of this struct is padding, since products are compared as bytes.
  i64 type, result_type;
};
bool matmul(rt::Call* call, const MatrixProduct& product);
bool multiplies_float8(rt::Call* call);

// How a kernel's threads share `items` reductions of `length` steps each. See kernels/cuda/team.h.
struct Teams {
  Launch launch;
  i32 width;
  i32 splits;
  void* partials;
};
enum class Reading : u8 { across, rows_once, rows_repeatedly };
i64 most_partial_bytes(rt::Call* call);  // What teams may take from the front of rt::scratch.
bool plan_teams(rt::Call* call, int kernel, i64 items, i64 length, Reading reading, Teams& teams);

}  // namespace ingot::cuda
