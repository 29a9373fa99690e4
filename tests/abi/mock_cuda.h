/* What a test may ask of mock_cuda.c, beside CUDA's own functions. */
#ifndef INGOT_TESTS_MOCK_CUDA_H
#define INGOT_TESTS_MOCK_CUDA_H

#include <cuda.h>

typedef struct {
  size_t bytes; /* Allocated now. */
  int launches; /* Of kernels and graphs. */
  int replays;
  int captured_addresses;
  int products; /* Of single matrices, that cuBLASLt was asked for. */
} MockCounts;

extern MockCounts mock_counts;

void mock_set_capturing(CUstream stream, int is_capturing);
void mock_destroy_captured_graphs(void);

#endif
