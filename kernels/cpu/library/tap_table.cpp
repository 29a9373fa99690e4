// Convolution with any stride and dilation, with neighbouring outputs of several filters in the lanes. A
// patch of the input is copied so that each tap finds its inputs side by side, at an offset that a table
// gives.
#include "kernels/cpu/library/product.h"
#include "kernels/cpu/scattered.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr int most_filters = 6, tile_vectors = lanes == 16 ? 4 : 2;
constexpr i64 widest_tile = i64{2} * tile_vectors * lanes;

struct Product {
  const f32* patch;
  const i64* offsets;
  const f32* weights;  // [filters][terms]
  i64 terms, places;
  f32* out;
  i64 out_stride;
};

template <int filters>
void multiply_patch(const Product& of) {
  constexpr int vectors = filters == 1 ? 2 * tile_vectors : tile_vectors;
  const Product product = of;
  for (i64 place = 0; place < product.places; place += i64{vectors} * lanes) {
    Floats sums[filters][vectors] = {};
#pragma nounroll
    for (i64 term = 0; term < product.terms; ++term) {
      const f32* from = product.patch + place + product.offsets[term];
      Floats inputs[vectors];
#pragma unroll
      for (i64 j = 0; j < vectors; ++j) inputs[j] = load(from + j * lanes, Full{});
#pragma unroll
      for (i64 i = 0; i < filters; ++i) {
        const Floats weight = product.weights[i * product.terms + term];
#pragma unroll
        for (i64 j = 0; j < vectors; ++j) sums[i][j] = fma(weight, inputs[j], sums[i][j]);
      }
      finish_step(sums);
    }
#pragma unroll
    for (i64 i = 0; i < i64{filters} * vectors; ++i)
      store(product.out + i / vectors * product.out_stride + place + i % vectors * lanes,
            sums[i / vectors][i % vectors], Full{});
  }
}

// How a patch holds one axis: as strips of inputs that are a stride apart. Taps share a strip, each shifted
// along it, where that makes the patch smaller.
struct Strips {
  i64 count, length, shift;

  static Strips of(const RowConvolution& job, int axis, i64 outputs, i64 most_overhang) {
    const i64 taps = job.window[axis], stride = job.stride[axis], dilation = job.dilation[axis];
    if (taps <= 1) return {taps, outputs, 0};
    i64 period = 1;
    while (period < taps && period * dilation % stride != 0) ++period;
    const i64 shift = period * dilation / stride, overhang = (taps - 1) / period * shift;
    if (overhang > most_overhang || period * (outputs + overhang) > taps * outputs) return {taps, outputs, 0};
    return {period, outputs + overhang, shift};
  }
};

// Outputs are numbered as if their rows were as long as the patch's, and those in between are dropped.
struct Geometry {
  Geometry(const RowConvolution& job, i64 most_rows, i64 most_columns)
      : ys(Split::at_most(most_rows, job.output[1], 1)),
        xs(Split::at_most(most_columns, job.output[2], most_columns < job.output[2] ? widest_tile : 1)),
        down(Strips::of(job, 1, ys.longest(), job.window[1] * ys.longest())),
        across(Strips::of(job, 2, xs.longest(),
                          ys.longest() == 1 ? job.window[2] * xs.longest() : xs.longest() / 3)) {}

  [[nodiscard]] i64 sheet_floats() const { return down.length * across.length; }
  [[nodiscard]] i64 plane_floats() const { return down.count * across.count * sheet_floats(); }

  Split ys, xs;
  Strips down, across;
};

// The window's planes count as further channels.
class TapTable {
 public:
  TapTable(const rt::Call* call, const RowConvolution& problem)
      : job_(problem),
        planes_(job_.sizes[1] / job_.groups * job_.window[0]),
        terms_(planes_ * job_.window[1] * job_.window[2]),
        images_(job_.sizes[0] * job_.groups * job_.output[0]),
        threads_(useful_threads(call, work())),
        patch_(choose_geometry()),
        patch_floats_(whole_lines(planes_ * patch_.plane_floats()) + widest_tile),
        out_stride_(round_up(patch_.ys.longest() * patch_.across.length, widest_tile) + line_floats) {}

  [[nodiscard]] bool run(rt::Call* call) const {
    const Tasks tasks{images_ * patch_.ys.parts * patch_.xs.parts, threads_,
                      patch_floats_ + most_filters * out_stride_, terms_ * i64{sizeof(i64) / sizeof(f32)}};
    auto* offsets = reinterpret_cast<i64*>(scratch_for(call, tasks));
    if (offsets == nullptr) return false;
    fill_table(offsets);
    return run_tasks(call, tasks, [&](i64 task, f32* buffer) {
      const i64 band = task / patch_.xs.parts, plane = band / patch_.ys.parts, group = plane / job_.output[0];
      const Place place{group / job_.groups, group % job_.groups, plane % job_.output[0],
                        patch_.ys[band % patch_.ys.parts], patch_.xs[task % patch_.xs.parts]};
      copy_patch(place, buffer);
      convolve(place, offsets, buffer);
    });
  }

 private:
  struct Place {
    i64 image, group, z;
    Range ys, xs;
  };

  [[nodiscard]] f64 work() const {
    constexpr i64 cost_of_output = 24;
    const i64 outputs = job_.sizes[0] * job_.filters * job_.output[0] * job_.output[1] * job_.output[2];
    return static_cast<f64>(outputs) * static_cast<f64>(terms_ + cost_of_output);
  }

  // The largest patch that suits the cache and leaves each thread several.
  [[nodiscard]] Geometry choose_geometry() const {
    constexpr i64 most_places = 1024, most_floats = i64{48} * 1024;
    for (i64 places = most_places;; places /= 2) {
      const i64 columns = lesser(job_.output[2], job_.output[1] == 1 ? places : lesser(places, 256));
      const Geometry patch(job_, places / columns, columns);
      const bool is_shared = threads_ == 1 || images_ * patch.ys.parts * patch.xs.parts >= 4 * threads_;
      if (places <= widest_tile || (is_shared && planes_ * patch.plane_floats() <= most_floats)) return patch;
    }
  }

  void fill_table(i64* offsets) const {
    const Strips &down = patch_.down, &across = patch_.across;
    for (i64 plane = 0; plane < planes_; ++plane) {
      for (i64 y = 0; y < job_.window[1]; ++y) {
        for (i64 x = 0; x < job_.window[2]; ++x) {
          const i64 sheet = (plane * down.count + y % down.count) * across.count + x % across.count;
          *offsets++ = sheet * patch_.sheet_floats() + y / down.count * down.shift * across.length +
                       x / across.count * across.shift;
        }
      }
    }
  }

  void copy_patch(const Place& place, f32* to) const {
    const i64 channels = job_.sizes[1] / job_.groups;
    for (i64 plane = 0; plane < planes_; ++plane) {
      const i64 z = place.z * job_.stride[0] - job_.padding[0] + plane % job_.window[0] * job_.dilation[0];
      const f32* from = job_.input + place.image * job_.strides[0] +
                        (place.group * channels + plane / job_.window[0]) * job_.strides[1] +
                        z * job_.strides[2];
      const i64 height = z >= 0 && z < job_.sizes[2] ? job_.sizes[3] : 0;
      for (i64 y = 0; y < patch_.down.count; ++y) {
        for (i64 x = 0; x < patch_.across.count; ++x, to += patch_.sheet_floats()) {
          copy_sheet(from, height, place.ys.begin * job_.stride[1] - job_.padding[1] + y * job_.dilation[1],
                     place.xs.begin * job_.stride[2] - job_.padding[2] + x * job_.dilation[2], to);
        }
      }
    }
  }

  void copy_sheet(const f32* plane, i64 height, i64 top, i64 left, f32* to) const {
    switch (job_.stride[2]) {
      case 1: return copy_sheet(plane, height, top, left, 1, to);
      case 2: return copy_sheet(plane, height, top, left, 2, to);
      case 4: return copy_sheet(plane, height, top, left, 4, to);
      default: return copy_sheet(plane, height, top, left, job_.stride[2], to);
    }
  }

  // A row's last vector may run over into the next row, which is written later.
  INGOT_INLINE void copy_sheet(const f32* plane, i64 height, i64 top, i64 left, i64 step, f32* to) const {
    const i64 length = patch_.across.length, lead = lesser(ceil_div(greater(-left, 0), step), length);
    const i64 count = greater(lesser(ceil_div(greater(job_.sizes[4] - left, 0), step), length) - lead, 0);
    const i64 row_stride = job_.strides[3], down = job_.stride[1];
    for (i64 y = top, end = top + patch_.down.length * down; y < end; y += down, to += length) {
      const i64 copied = y >= 0 && y < height ? count : 0;
      const f32* const line = plane + y * row_stride + left + lead * step;
      clear_vectors(to, {0, lead});
      for_each_vector(copied, [&](i64 x, auto span) {
        store(to + lead + x,
              step == 1 ? load(line + x, span) : load_strided(line + x * step, step, live(span)), Full{});
      });
      clear_vectors(to, {lead + round_up(copied, lanes), length});
    }
  }

  void convolve(const Place& place, const i64* offsets, f32* buffer) const {
    static constexpr void (*by_filters[most_filters])(const Product&) = {
        multiply_patch<1>, multiply_patch<2>, multiply_patch<3>,
        multiply_patch<4>, multiply_patch<5>, multiply_patch<6>};
    const auto& [image, group, z, ys, xs] = place;
    const Split tiles = Split::at_most(most_filters, job_.filters / job_.groups, 1);
    f32* out = buffer + patch_floats_;
    for (i64 tile = 0; tile < tiles.parts; ++tile) {
      const i64 first = group * tiles.size + tiles[tile].begin, count = tiles[tile].size();
      by_filters[count - 1]({.patch = buffer,
                             .offsets = offsets,
                             .weights = job_.weights + first * terms_,
                             .terms = terms_,
                             .places = (ys.size() - 1) * patch_.across.length + xs.size(),
                             .out = out,
                             .out_stride = out_stride_});
      for (i64 i = 0; i < count; ++i) {
        const i64 row = ((image * job_.filters + first + i) * job_.output[0] + z) * job_.output[1];
        deliver({out + i * out_stride_, patch_.across.length}, {row + ys.begin, row + ys.end}, xs,
                job_.output[2], job_.result);
      }
    }
  }

  const RowConvolution& job_;
  i64 planes_, terms_, images_, threads_;
  Geometry patch_;
  i64 patch_floats_, out_stride_;
};

}  // namespace

bool tap_table_convolution(rt::Call* call, const RowConvolution& problem) {
  const auto& [depth, height, width] = problem.output;
  return problem.sizes[0] * problem.filters * depth * height * width == 0 ||
         TapTable(call, problem).run(call);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
