// A convolution's input, as the matrix that has a window in each row.
#pragma once

#include "kernels/cuda/ptx.h"

namespace ingot::cuda {

struct PatchAxis {
  i64 pitch = 0;
  u32 size = 1, output = 1, window = 1;
  int stride = 1, dilation = 1, padding = 0;

  INGOT_INLINE int start_of(u32 position) const { return static_cast<int>(position) * stride - padding; }
  INGOT_INLINE bool has(int place) const { return static_cast<u32>(place) < size; }
};

// Row (image, z, y, x) is the window at that place, over (z, y, x, channel). A matrix is images of one pixel.
// Channels are dense. Most fields are literals in generated code, so that the arithmetic on them folds.
template <class T>
struct Patches {
  const T* data;
  i64 image_stride;
  u32 channels;  // Of one group.
  PatchAxis z = {}, y = {}, x = {};

  struct Row {
    const T* corner;
    int z, y, x;
  };
  // A place along the depth, as a step from a row's corner.
  struct Tap {
    i64 offset;
    int z, y, x;
    bool is_present;
  };

  INGOT_INLINE u32 depth() const { return z.window * y.window * x.window * channels; }

  INGOT_INLINE Patches of_group(u32 group) const {
    return {data + group * channels, image_stride, channels, z, y, x};
  }

  // `plane` counts through all images.
  INGOT_INLINE Row row(u32 plane, u32 line, u32 column) const {
    const int front = z.start_of(plane % z.output), top = y.start_of(line), left = x.start_of(column);
    return {data + plane / z.output * image_stride + front * z.pitch + top * y.pitch + left * x.pitch, front,
            top, left};
  }

  // A row that is not present lies far outside the image.
  INGOT_INLINE Row row(u32 index, bool is_present) const {
    const Row found = row(index / x.output / y.output, index / x.output % y.output, index % x.output);
    return {pinned(found.corner), found.z, found.y, is_present ? found.x : -0x40000000};
  }

  INGOT_INLINE Tap tap(u32 k) const {
    if (z.window * y.window * x.window == 1) return {k, 0, 0, 0, k < channels};
    const u32 line = z.window * y.window == 1 ? 0 : k / channels / x.window;
    const u32 plane = z.window == 1 ? 0 : line / y.window;
    const int back = plane * z.dilation;
    const int down = (line - plane * y.window) * y.dilation;
    const int right = (k / channels - line * x.window) * x.dilation;
    return {back * z.pitch + down * y.pitch + right * x.pitch + k % channels, back, down, right, k < depth()};
  }

  INGOT_INLINE bool has(const Row& row, const Tap& tap) const {
    return tap.is_present && z.has(row.z + tap.z) && y.has(row.y + tap.y) && x.has(row.x + tap.x);
  }

  // Of 16 bytes of channels, which are aligned.
  INGOT_INLINE void start_load(T* to, const Row& row, const Tap& tap) const {
    start_copy(to, row.corner + tap.offset, has(row, tap));
  }
};

}  // namespace ingot::cuda
