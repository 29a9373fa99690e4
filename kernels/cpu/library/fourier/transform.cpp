// Fourier transforms. A real sequence is transformed as half as many complex numbers. Either each lane has a
// sequence of its own, or one sequence is taken as a matrix and transformed along both axes.
#include "kernels/cpu/library/fourier/butterflies.h"
#include "kernels/cpu/library/fourier/lines.h"
#include "kernels/cpu/parallel.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace fourier {
namespace {

constexpr i64 elements_worth_a_thread = 8192, longest_in_lanes = 2048;

struct Matrix {
  i64 height = 1, width = 1;
};

Matrix most_square(i64 length) {
  int primes[64], count = 0;
  for (int prime = 2; length > 1; ++prime) {
    for (; length % prime == 0; length /= prime) primes[count++] = prime;
  }
  Matrix matrix;
  while (count > 0) (matrix.height <= matrix.width ? matrix.height : matrix.width) *= primes[--count];
  return matrix;
}

f64 share_of_lanes(i64 count) { return static_cast<f64>(count) / static_cast<f64>(round_up(count, lanes)); }

// What both ways know of a problem.
template <class T>
struct Job {
  const Complex<T>* in;
  Complex<T>* out;
  i64 outer, inner;
  i64 length;  // In complex numbers.
  i64 in_length, out_length;
  i64 circle;  // Twice the length, for real sequences.
  int sign;
  bool from_reals, to_reals;

  explicit Job(const Fourier<T>& problem)
      : in(reinterpret_cast<const Complex<T>*>(problem.in)),
        out(reinterpret_cast<Complex<T>*>(problem.out)),
        outer(problem.outer),
        inner(problem.inner),
        length(problem.from_reals || problem.to_reals ? problem.length / 2 : problem.length),
        in_length(length + problem.to_reals),
        out_length(length + problem.from_reals),
        circle(problem.length),
        sign(problem.sign),
        from_reals(problem.from_reals),
        to_reals(problem.to_reals) {}

  [[nodiscard]] T scale() const { return from_reals ? 0.5 : 1; }
  [[nodiscard]] Complex<T> as_turn(Complex<T> root) const {
    const T factor = from_reals ? -0.5 : 1;
    return Complex<T>{root.real * factor, root.imaginary * factor}.times_i();
  }

  // The first and last elements of a real sequence's transform are real.
  template <class V>
  void untangle_ends(const Complex<V>* from, Complex<V>* to) const {
    const V a = from[0].real, b = from_reals ? from[0].imaginary : from[length].real;
    to[0] = {a + b, from_reals ? V{} : a - b};
    if (from_reals) to[length] = {a - b, V{}};
  }
};

// Scratch is reserved once, so its parts are counted first.
class Parts {
 public:
  template <class Element>
  i64 add(i64 count) {
    const i64 start = bytes_;
    bytes_ += round_up(count * i64{sizeof(Element)}, alignment);
    return start;
  }
  bool reserve(rt::Call* call) {
    memory_ = rt::scratch(call, bytes_ + alignment);
    return memory_ != nullptr;
  }
  template <class Element>
  [[nodiscard]] Element* at(i64 start) const {
    return reinterpret_cast<Element*>(__builtin_align_up(memory_, alignment) + start);
  }

 private:
  static constexpr i64 alignment = 128;
  i64 bytes_ = 0;
  char* memory_ = nullptr;
};

template <class T>
const Complex<T>* fill_roots(Complex<T>* roots, i64 count, const Circle& circle, i64 step) {
  for (i64 k = 0; k < count; ++k) roots[k] = circle.at<T>(k * step);
  return roots;
}

template <class T>
bool in_lanes(rt::Call* call, const Job<T>& job) {
  const i64 room = round_up(job.length + 1, lanes);
  Parts parts;
  const i64 circle_at = parts.add<char>(Circle::bytes_for(job.circle)),
            roots_at = parts.add<Complex<T>>(job.circle);
  const i64 columns_at = parts.add<Column<T>>(2 * room * call->threads);
  if (!parts.reserve(call)) return false;
  const Circle circle(job.circle, job.sign, parts.at<char>(circle_at));
  const Complex<T>* const roots = fill_roots(parts.at<Complex<T>>(roots_at), job.circle, circle, 1);
  const Butterflies<T> butterflies(job.length, job.sign, roots, job.circle / job.length);
  const auto untangle_all = [&](Column<T>* z) {
    job.untangle_ends(z, z);
    for (i64 k = 1; 2 * k <= job.length; ++k) {
      Column<T> low = z[k], high = z[job.length - k];
      untangle(low, high, in_all_lanes(job.as_turn(roots[k])), splat(job.scale()));
      z[k] = low, z[job.length - k] = high;
    }
  };
  const i64 grain = elements_worth_a_thread / lanes / job.length + 1, tiles = ceil_div(job.inner, lanes);
  const auto transform_rows = [&](i64 item, int worker) {
    Column<T>*const in = parts.at<Column<T>>(columns_at) + 2 * room * worker, *const out = in + room;
    const Range rows = clipped(item * lanes, lanes, job.outer);
    load_rows(job.in + rows.begin * job.in_length, rows.size(), job.in_length, in);
    if (job.to_reals) untangle_all(in);
    butterflies.transform(in, out);
    if (job.from_reals) untangle_all(out);
    store_rows(job.out + rows.begin * job.out_length, rows.size(), job.out_length, out);
  };
  const auto transform_columns = [&](i64 item, int worker) {
    Column<T>*const in = parts.at<Column<T>>(columns_at) + 2 * room * worker, *const out = in + room;
    const Range columns = clipped(item % tiles * lanes, lanes, job.inner);
    const i64 corner = item / tiles * job.length * job.inner + columns.begin;
    load_columns(job.in + corner, job.inner, columns.size(), job.length, in);
    butterflies.transform(in, out);
    store_columns(job.out + corner, job.inner, columns.size(), job.length, out);
  };
  return job.inner == 1 ? for_each_item(call, ceil_div(job.outer, lanes), grain, transform_rows)
                        : for_each_item(call, job.outer * tiles, grain, transform_columns);
}

// Bailey's four steps, in two passes over a sequence. Each function takes one tile of its pass.
template <class T>
struct Passes {
  const Job<T>& job;
  Matrix matrix;
  const Circle& circle;
  Butterflies<T> down, along;
  const Column<T>* lane_turns;  // Element k has the roots at k * lane.
  Column<T> lane_roots;         // Of the whole circle.

  static constexpr i64 pairs_in_a_tile = 64 * lanes;

  void first(const Complex<T>* in, Complex<T>* out, i64 tile, Column<T>* given, Column<T>* sums) const {
    const Range columns = clipped(tile * lanes, lanes, matrix.width);
    load_columns(in + columns.begin, matrix.width, columns.size(), matrix.height, given);
    down.transform(given, sums);
    const i64 step = columns.begin * (job.circle / job.length);
    for (i64 k = 1; k < matrix.height; ++k)
      sums[k] = sums[k] * (lane_turns[k] * in_all_lanes(circle.at<T>(k * step)));
    store_rows(out + columns.begin * matrix.height, columns.size(), matrix.height, sums);
  }

  void second(Complex<T>* out, i64 tile, Column<T>* given, Column<T>* sums) const {
    const Range columns = clipped(tile * lanes, lanes, matrix.height);
    load_columns(out + columns.begin, matrix.height, columns.size(), matrix.width, given);
    along.transform(given, sums);
    store_columns(out + columns.begin, matrix.height, columns.size(), matrix.width, sums);
  }

  void untangle_pairs(const Complex<T>* from, Complex<T>* to, i64 tile) const {
    if (tile == 0) job.untangle_ends(from, to);
    auto [k, end] = clipped(1 + tile * pairs_in_a_tile, pairs_in_a_tile, job.length / 2 + 1);
    for (; k + lanes <= end; k += lanes) {
      const i64 mirrored = job.length - k - (lanes - 1);
      Column<T> low = load_across(from + k), high = reversed(load_across(from + mirrored));
      untangle(low, high, lane_roots * in_all_lanes(job.as_turn(circle.at<T>(k))), splat(job.scale()));
      store_across(to + k, low), store_across(to + mirrored, reversed(high));
    }
    for (; k < end; ++k) {
      Complex<T> low = from[k], high = from[job.length - k];
      untangle(low, high, job.as_turn(circle.at<T>(k)), job.scale());
      to[k] = low, to[job.length - k] = high;
    }
  }
};

template <class T>
Column<T> roots_by_lane(const Circle& circle, i64 step, i64 count) {
  Complex<T> roots[lanes] = {};
  return load_across(fill_roots(roots, lesser(lanes, count), circle, step));
}

template <class T>
bool as_matrices(rt::Call* call, const Job<T>& job, Matrix matrix) {
  // Threads share a sequence only where there are too few to go round.
  const bool is_shared = job.outer < 4 * call->threads && job.length >= 2 * elements_worth_a_thread;
  const i64 room = round_up(greater(matrix.height, matrix.width), lanes), step = job.circle / job.length;
  Parts parts;
  const i64 circle_at = parts.add<char>(Circle::bytes_for(job.circle));
  const i64 down_at = parts.add<Complex<T>>(matrix.height), along_at = parts.add<Complex<T>>(matrix.width);
  const i64 turns_at = parts.add<Column<T>>(matrix.height);
  const i64 columns_at = parts.add<Column<T>>(2 * room * call->threads);
  const i64 tangled_at =
      parts.add<Complex<T>>(!job.to_reals ? 0 : job.length * (is_shared ? 1 : call->threads));
  if (!parts.reserve(call)) return false;
  const Circle circle(job.circle, job.sign, parts.at<char>(circle_at));
  const auto butterflies = [&](i64 length, i64 at) {
    return Butterflies<T>(length, job.sign,
                          fill_roots(parts.at<Complex<T>>(at), length, circle, job.circle / length), 1);
  };
  auto* const turns = parts.at<Column<T>>(turns_at);
  for (i64 k = 1; k < matrix.height; ++k) turns[k] = roots_by_lane<T>(circle, k * step, matrix.width);
  const Passes<T> passes{job,
                         matrix,
                         circle,
                         butterflies(matrix.height, down_at),
                         butterflies(matrix.width, along_at),
                         turns,
                         roots_by_lane<T>(circle, 1, job.circle)};

  const auto transform = [&](i64 row, int owner) {
    const auto each_tile = [&](i64 count, Callback<void(i64, Column<T>*, Column<T>*)> work) {
      const auto with_columns = [&](i64 tile, int worker) {
        Column<T>* const given = parts.at<Column<T>>(columns_at) + 2 * room * (owner + worker);
        work(tile, given, given + room);
      };
      return for_each_item(call, count, is_shared ? 1 : count, with_columns);
    };
    const auto untangle_all = [&](const Complex<T>* from, Complex<T>* to) {
      return each_tile(ceil_div(job.length / 2, passes.pairs_in_a_tile),
                       [&](i64 tile, Column<T>*, Column<T>*) { passes.untangle_pairs(from, to, tile); });
    };
    const Complex<T>* in = job.in + row * job.in_length;
    Complex<T>*const out = job.out + row * job.out_length, *const tangled = parts.at<Complex<T>>(tangled_at) +
                                                                            owner * job.length;
    if (job.to_reals && !untangle_all(in, tangled)) return false;
    if (job.to_reals) in = tangled;
    return each_tile(ceil_div(matrix.width, lanes),
                     [&](i64 tile, Column<T>* given, Column<T>* sums) {
                       passes.first(in, out, tile, given, sums);
                     }) &&
           each_tile(
               ceil_div(matrix.height, lanes),
               [&](i64 tile, Column<T>* given, Column<T>* sums) { passes.second(out, tile, given, sums); }) &&
           (!job.from_reals || untangle_all(out, out));
  };
  if (!is_shared) return for_each_item(call, job.outer, elements_worth_a_thread / job.length + 1, transform);
  for (i64 row = 0; row < job.outer; ++row) {
    if (!transform(row, 0)) return false;
  }
  return true;
}

template <class T>
bool transform(rt::Call* call, const Job<T>& job) {
  if (job.outer == 0 || job.inner == 0) return true;
  if (job.inner > 1 || job.length < lanes * lanes / 2) return in_lanes(call, job);
  const Matrix matrix = most_square(job.length);
  const f64 share = (share_of_lanes(matrix.height) + share_of_lanes(matrix.width)) / 2;
  const bool suits_lanes = job.length <= longest_in_lanes && share_of_lanes(job.outer) > share;
  return suits_lanes ? in_lanes(call, job) : as_matrices(call, job, matrix);
}

}  // namespace
}  // namespace fourier

bool fourier_transform(rt::Call* call, const Fourier<f32>& problem) {
  return fourier::transform(call, fourier::Job(problem));
}
bool double_fourier_transform(rt::Call* call, const Fourier<f64>& problem) {
  return fourier::transform(call, fourier::Job(problem));
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
