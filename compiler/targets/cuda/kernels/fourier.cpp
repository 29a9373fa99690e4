// Fourier transforms of fixed lengths (kernels/cuda/fourier). One that does not fit shared memory is split in
// two, and one with a large prime factor becomes a convolution.
#include "compiler/ops/composites/fourier.h"

#include <fmt/ranges.h>

#include <bit>

#include "compiler/ops/signals/fourier_stages.h"
#include "compiler/ops/subscripts.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/routines.h"
#include "kernels/cuda/fourier/plan.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using ingot::cuda::FourierPlan;
using Reals = Fourier::Reals;

constexpr int largest_prime = 31;
constexpr int most_line_bytes = 64 << 10;  // Of a block. Every GPU has room for these and their gaps.
constexpr int sector_bytes = 32;

int number_bytes(DType type) { return 2 * byte_size(type); }
bool is_halved(Reals reals, int64_t length) {
  return reals != Reals::neither && length % 2 == 0 && length > 2;
}

FourierPlan plan_of(const Fourier& operation, int64_t length, DType type, bool is_side_by_side) {
  constexpr int usual_threads = 256, most_threads = 512, most_thread_bytes = 128;
  FourierPlan plan{.length = static_cast<int>(is_halved(operation.reals(), length) ? length / 2 : length),
                   .sign = sign_of(operation.towards()),
                   .from_reals = operation.reals() == Reals::operand,
                   .to_reals = operation.reals() == Reals::result,
                   .is_halved = is_halved(operation.reals(), length),
                   .is_side_by_side = is_side_by_side};
  // Whole sectors are moved by neighbouring lines, or else by the threads of one.
  const int neighbours = sector_bytes / number_bytes(type), fewest_lines = is_side_by_side ? neighbours : 1;
  const int usual =
      std::clamp(plan.length * fewest_lines / neighbours, 2, most_thread_bytes / number_bytes(type));
  std::ranges::copy(even_radices(plan.length, usual, largest_prime), plan.radices);
  plan.members = plan.length / plan.radices[0];
  while (plan.members * fewest_lines > most_threads) plan.members = (plan.members + 1) / 2;
  const int lines =
      std::min(usual_threads / plan.members, most_line_bytes / (plan.length * number_bytes(type)));
  plan.lines = std::max(lines / fewest_lines, 1) * fewest_lines;
  return plan;
}

// As FourierLines::roots.
Tensor roots_for(Builder& builder, const FourierPlan& plan, DType type) {
  Tensors tables;
  const auto add = [&](int count, int circle, const std::function<Expr(Expr)>& steps) {
    tables.push_back(paired(complex_map(builder, {count}, [&](const Index& i) {
      return root_of_unity(plan.sign * steps(i[0]), circle, DType::f64);
    })));
  };
  for (int stage = 1, done = plan.radices[0]; done < plan.length; done *= plan.radices[stage++]) {
    const int circle = done * plan.radices[stage];
    add(circle, circle, [&](Expr place) { return place / done * (place % done); });
  }
  add(plan.is_halved ? plan.length + 1 : 1, 2 * plan.length, std::identity());
  return stored(cast(concatenate(tables, 0), type));
}

// A length of a * b is b transforms of a, a turn, and a transforms of b.
Tensor in_two_steps(Tensor x, const Transform& transform, const std::vector<int64_t>& primes) {
  int64_t first = 1, second = 1;
  for (const int64_t prime : primes) (first < second ? first : second) *= prime;
  const int axis = transform.axis;
  const auto split = [&](Expr outer, Expr inner) {
    return inserted(with(x.shape(), axis, inner), axis, outer);
  };
  const ComplexParts halfway =
      parts_of(fourier(reshape(x, split(first, second)), Reals::neither, {axis, first, transform.towards}));
  const ComplexParts turns =
      parts_of(stored(paired(complex_map(x.builder(), {second, first}, [&](const Index& i) {
        return root_of_unity(sign_of(transform.towards) * i[0] * i[1], transform.length, x.dtype());
      }))));
  const Tensor turned =
      paired(complex_map(x.builder(), without(split(second, first), x.rank()), [&](Index i) {
        const ComplexExpr turn = element_of(turns, {i[axis], i[axis + 1]});
        std::swap(i[axis], i[axis + 1]);
        return element_of(halfway, i) * turn;
      }));
  return reshape(fourier(turned, Reals::neither, {axis, second, transform.towards}), x.shape());
}

Tensor transformed_planes(Tensor planes, Towards towards) {
  return transpose(fourier(transpose(planes, 0, 2), Reals::neither, {1, planes.size(1), towards}), 0, 2);
}

class FourierKernel final : public LibraryKernel {
 public:
  FourierKernel() : LibraryKernel("FFT", Fourier::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    constexpr int64_t longest_product = 128;
    const auto& operation = application.operation<Fourier>();
    const Transform transform = operation.transform(application);
    const Tensor x = application.operand(0);
    if (!transform.length.is_constant()) return Declined{"its length is not fixed"};
    const int64_t length = transform.length.range().high;
    const std::vector<int64_t> primes = even_radices(length, 1, largest_prime);
    if (length == 1 ||
        length <= (primes.empty() ? longest_product : selection.machines.costs().composed_fourier))
      return Declined{"it is too short"};

    if (primes.empty()) {
      const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
      return Tensors{fourier_of_planes(application, [&](Tensor planes, Expr count, int parts) {
        return transform_by_convolution(planes, transform.towards, {count, parts}, padded,
                                        transformed_planes);
      })};
    }
    if (length / (is_halved(operation.reals(), length) ? 2 : 1) <= most_line_bytes / number_bytes(x.dtype()))
      return Tensors{in_one_step(x, operation, length)};
    if (operation.reals() == Reals::neither) return Tensors{in_two_steps(x, transform, primes)};
    return Tensors{fourier_of_planes(application, [&](Tensor planes, Expr count, int parts) {
      return slice(slice(transformed_planes(with_length(planes, 0, 2), transform.towards), 0, 0, parts), 1, 0,
                   count);
    })};
  }

  Contract contract(const Node& /*node*/) const override {
    return {.operands = std::vector<Demand>(2, {.is_dense = true, .only_if = starts_aligned})};
  }

  void emit(RoutineSource& source) const override {
    const step::LibraryCall& call = source.library_call();
    const auto& operation = call.operation<Fourier>();
    const Shape& sizes = source.operand(0).sizes;
    const DType type = source.type_of(source.operand(0));
    const Expr inner = operation.inner(sizes), count = product(first_of(sizes, operation.axis())) * inner;
    const FourierPlan plan = plan_of(operation, call.composite.scalars[0].range().high, type, !inner.is(1));
    const std::string threads = std::to_string(plan.members * plan.lines);
    const std::string kernel = source.add_kernel(
        "kernels/cuda/fourier/stages.h", "const __grid_constant__ FourierLines lines",
        format("FourierStages<{}, FourierPlan{{{}, {}, {}, {}, {}, {}, {}, {}, {{{}}}}}>(lines).run();",
               source_name_of(type), plan.length, plan.sign, plan.from_reals, plan.to_reals, plan.is_halved,
               plan.is_side_by_side, plan.members, plan.lines, fmt::join(plan.radices, ", ")),
        threads);
    source.include_on_host("kernels/cuda/fourier/plan.h");
    Printer& host = source.host();
    const std::string lines = designated({{"in", source.address(source.operand(0))},
                                          {"out", source.address(call.result())},
                                          {"roots", source.address(source.operand(1))},
                                          {"count", host.scalar(count)},
                                          {"inner", host.scalar(inner)}});
    const std::string shape =
        designated({{"kernel", kernel},
                    {"threads", threads},
                    {"blocks", host.scalar(ceil_div(count, plan.lines))},
                    {"shared_bytes", std::to_string(plan.lines * plan.line_room() * number_bytes(type))}});
    source.call(format("launch_problem<FourierLines>(call, {}, {})", shape, lines));
  }

 private:
  Tensor in_one_step(Tensor x, const Fourier& operation, int64_t length) const {
    const Reals reals = operation.reals();
    const int last = x.rank() - (reals == Reals::operand ? 1 : 2);
    const bool stays = reals == Reals::neither && length * sector_bytes <= most_line_bytes &&
                       !x.builder().proves(operation.inner(x.shape()) == 1);
    const auto moved = std::make_shared<Fourier>(reals, stays ? operation.axis() : last, operation.towards());
    const Tensor operand = move_axis(x, operation.axis(), moved->axis());
    const FourierPlan plan = plan_of(*moved, length, x.dtype(), !moved->inner(operand.shape()).is(1));
    const prim::Composite node{moved, {operand.id(), roots_for(x.builder(), plan, x.dtype()).id()}, {length}};
    const Shape shape = fourier_shape(operand, reals, {moved->axis(), length});
    return move_axis(call(x.builder(), node, shape, x.dtype())[0], moved->axis(), operation.axis());
  }
};

}  // namespace

const Implementation& fourier_kernel() { return instance_of<FourierKernel>(); }

}  // namespace ingot::codegen::cuda
