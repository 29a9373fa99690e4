// The device seam for models that run on the CPU.
#include <sys/mman.h>

#include <cstring>

#include "runtime/objects.h"

namespace ingot::rt {
namespace {

constexpr i64 huge_page_bytes = 2 << 20;
constexpr i64 least_sparse_bytes = 256 << 10;
constexpr i64 tile = 32;
constexpr i64 bytes_worth_a_thread = 32 << 10;

// Large blocks bypass malloc: they get huge pages, and go back to the system when released.
void* allocate_on_host(const Model& /*model*/, i64 bytes) {
  if (bytes < huge_page_bytes) {
    void* memory = nullptr;
    return posix_memalign(&memory, 64, bytes) == 0 ? memory : nullptr;
  }
  const i64 length = round_up(bytes, huge_page_bytes);
  void* mapping =
      mmap(nullptr, length + huge_page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const i64 skipped =
      round_up(reinterpret_cast<i64>(mapping), huge_page_bytes) - reinterpret_cast<i64>(mapping);
  char* memory = static_cast<char*>(mapping) + skipped;
  if (skipped > 0) munmap(mapping, skipped);
  munmap(memory + length, huge_page_bytes - skipped);
  madvise(memory, length, MADV_HUGEPAGE);
  return memory;
}

void release_on_host(const Model& /*model*/, void* memory, i64 bytes) {
  if (bytes < huge_page_bytes) {
    free(memory);
  } else {
    munmap(memory, round_up(bytes, huge_page_bytes));
  }
}

bool copy_on_host(Context& /*context*/, void* to, const void* from, i64 bytes) {
  memmove(to, from, bytes);
  return true;
}

// A strided copy as bands of up to `tile` rows, so that a transposed tensor moves by whole cache lines.
struct Bands {
  const StridedCopy& copy;
  int row_axis;  // -1 when the last axis is the only one.
  i64 count_per_plane;
};

template <int Bytes>
void copy_band(const Bands& bands, char* to, const char* from, i64 rows) {
  const StridedCopy& copy = bands.copy;
  const i64 columns = copy.sizes[copy.rank - 1];
  const i64 to_step = copy.to_strides[copy.rank - 1];
  const i64 from_step = copy.from_strides[copy.rank - 1];
  const i64 to_pitch = bands.row_axis < 0 ? 0 : copy.to_strides[bands.row_axis];
  const i64 from_pitch = bands.row_axis < 0 ? 0 : copy.from_strides[bands.row_axis];
  if (to_step == Bytes && from_step == Bytes) {
    for (i64 row = 0; row < rows; ++row)
      memcpy(to + row * to_pitch, from + row * from_pitch, columns * Bytes);
    return;
  }
  for (i64 first = 0; first < columns; first += tile) {
    const i64 end = first + tile < columns ? first + tile : columns;
    for (i64 row = 0; row < rows; ++row) {
      for (i64 column = first; column < end; ++column) {
        __builtin_memcpy(to + row * to_pitch + column * to_step, from + row * from_pitch + column * from_step,
                         Bytes);
      }
    }
  }
}

void copy_bands(const void* closure, i64 begin, i64 end, int /*worker*/) {
  const Bands& bands = *static_cast<const Bands*>(closure);
  const StridedCopy& copy = bands.copy;
  for (i64 band = begin; band < end; ++band) {
    char* to = copy.to;
    const char* from = copy.from;
    i64 plane = band / bands.count_per_plane;
    i64 rows = 1;
    for (int axis = copy.rank - 2; axis >= 0; --axis) {
      i64 position = band % bands.count_per_plane * tile;
      if (axis == bands.row_axis) {
        rows = copy.sizes[axis] - position < tile ? copy.sizes[axis] - position : tile;
      } else {
        position = plane % copy.sizes[axis];
        plane /= copy.sizes[axis];
      }
      to += position * copy.to_strides[axis];
      from += position * copy.from_strides[axis];
    }
    switch (copy.element_bytes) {
      case 1: copy_band<1>(bands, to, from, rows); break;
      case 2: copy_band<2>(bands, to, from, rows); break;
      case 4: copy_band<4>(bands, to, from, rows); break;
      case 8: copy_band<8>(bands, to, from, rows); break;
      default: copy_band<16>(bands, to, from, rows);
    }
  }
}

bool copy_strided_on_host(Context& context, const StridedCopy& copy) {
  Bands bands{copy, copy.rank - 2, 1};
  i64 planes = 1;
  for (int axis = 0; axis < copy.rank - 1; ++axis) {
    planes *= copy.sizes[axis];
    if (copy.from_strides[axis] == copy.element_bytes || copy.to_strides[axis] == copy.element_bytes) {
      bands.row_axis = axis;
    }
  }
  if (bands.row_axis >= 0) {
    planes /= copy.sizes[bands.row_axis];
    bands.count_per_plane = round_up(copy.sizes[bands.row_axis], tile) / tile;
  }
  const i64 grain = bytes_worth_a_thread / tile / (copy.sizes[copy.rank - 1] * copy.element_bytes);
  return parallel_for(&context, planes * bands.count_per_plane, grain, copy_bands, &bands);
}

constexpr SparseStates sparse_states{
    .suits = [](const Model& model) { return model.state_bytes >= least_sparse_bytes; },
    .map = [](State& state) { return state.sparse.map(state.model->state_bytes); },
    .unmap = [](State& state) { state.sparse.unmap(); },
    .clear = [](Context&, State& state) { return state.sparse.clear(), true; },
    .copy = [](Context&, State& to, const State& from) { return to.sparse.copy_from(from.sparse), true; },
    .make_room = nullptr};

}  // namespace

constinit const Device host_device{.type = INGOT_DEVICE_CPU,
                                   .tensor_alignment = 1,
                                   .open_model = nullptr,
                                   .close_model = nullptr,
                                   .open_context = nullptr,
                                   .close_context = nullptr,
                                   .open_state = nullptr,
                                   .close_state = nullptr,
                                   .enter = nullptr,
                                   .leave = nullptr,
                                   .submit = nullptr,
                                   .synchronize = nullptr,
                                   .use_state = nullptr,
                                   .wait = nullptr,
                                   .retire = nullptr,
                                   .sparse_states = &sparse_states,
                                   .allocate = allocate_on_host,
                                   .release = release_on_host,
                                   .copy = copy_on_host,
                                   .copy_strided = copy_strided_on_host};

}  // namespace ingot::rt
