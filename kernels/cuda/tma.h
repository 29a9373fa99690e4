// Hopper's tensor memory accelerator (TMA), and the barriers through which warps hand each other buffers.
#pragma once

#include "kernels/cuda/ptx.h"
#include "kernels/cuda/tensor_map.h"

namespace ingot::cuda {

// A barrier in shared memory. A phase ends once its arrivals, and the bytes that they announced, have come.
class MemoryBarrier {
 public:
  INGOT_INLINE void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  INGOT_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  INGOT_INLINE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }
  // Arrives once this thread's calls of start_copy have landed.
  INGOT_INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }
  // Waits for the end of the phase with this parity. The phase before the first counts as odd.
  INGOT_INLINE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  INGOT_INLINE u32 address() const { return shared_address(&state_); }

 private:
  u64 state_;
};

// The barriers of a ring of buffers that one thread fills and `readers` warps read. Use number n takes buffer
// n % stages.
template <int stages>
class Pipeline {
 public:
  INGOT_INLINE void initialise(int readers) {
    for (MemoryBarrier& barrier : full_) barrier.initialise(1);
    for (MemoryBarrier& barrier : empty_) barrier.initialise(readers);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  // For the writer: waits until the buffer is free, and gives the barrier at which to announce its content.
  INGOT_INLINE MemoryBarrier& acquire(u32 use) {
    empty_[use % stages].wait(use / stages % 2 ^ 1);
    return full_[use % stages];
  }

  INGOT_INLINE void await(u32 use) { full_[use % stages].wait(use / stages % 2); }
  INGOT_INLINE void release(u32 use) {
    if (threadIdx.x % warp_size == 0) empty_[use % stages].arrive();
  }

 private:
  MemoryBarrier full_[stages], empty_[stages];
};

// Starts the copy of one box, from its corner's coordinates, innermost first. What lies outside is zero.
INGOT_INLINE void start_box_copy(void* to, const TensorMap& map, int x, int y, int z, int w,
                                 MemoryBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier.address())
      : "memory");
}

// The inverse of load_matrices.
INGOT_INLINE void store_matrices(void* row, const u32 (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

INGOT_INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

INGOT_INLINE void prefetch_box(const TensorMap& map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(x),
               "r"(y), "r"(z), "r"(w)
               : "memory");
}

// A warp group gives registers back to its block, or takes those that another gave.
template <int count>
INGOT_INLINE void lower_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count>
INGOT_INLINE void raise_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

// The block's numbered barriers, of which 0 is __syncthreads. `threads` counts both kinds of visit.
INGOT_INLINE void wait_at_barrier(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
INGOT_INLINE void arrive_at_barrier(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

}  // namespace ingot::cuda
