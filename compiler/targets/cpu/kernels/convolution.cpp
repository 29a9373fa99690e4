// Convolutions. Most kernels take two axes of space and channels last; one or three axes are reshaped to two.
#include "compiler/ops/composites/convolution.h"

#include "compiler/graph/compose.h"
#include "compiler/ops/products.h"
#include "compiler/targets/cpu/kernels/convolution_shapes.h"
#include "compiler/targets/cpu/kernels/packing.h"
#include "compiler/targets/cpu/kernels/panels.h"
#include "compiler/targets/cpu/kernels/skipped_zeros.h"

namespace ingot::codegen::cpu {
namespace {

constexpr Declined too_thin{"its channels and filters would leave the vectors nearly empty"};

Window within_planes(const Window& window) {
  return {{window.stride[1], window.stride[2]},
          {window.dilation[1], window.dilation[2]},
          without(window.padding_before, 0),
          without(window.padding_after, 0)};
}

bool is_pointwise_along(const ConvolutionProblem& problem, int axis) {
  const Window& window = problem.window;
  return problem.weight.size(axis + 2).is(1) && window.stride[axis] == 1 &&
         window.padding_before[axis].is(0) && window.padding_after[axis].is(0);
}

// A cpu::Window, over the result's last two axes.
std::string window_text(CallSource& source, const Window& window, const Exprs& size) {
  const Shape& result = source.call().result().sizes;
  return designated({{"size", source.array(size)},
                     {"stride", source.array({window.stride[0], window.stride[1]})},
                     {"padding", source.array(window.padding_before)},
                     {"dilation", source.array({window.dilation[0], window.dilation[1]})},
                     {"output", source.array({result.end() - 2, result.end()})}});
}

// The outputs along the first axis join the batch, and the taps along it join each group's channels.
ConvolutionProblem planes_of(const ConvolutionProblem& volume) {
  const auto& [given, weight, bias, window, groups] = volume;
  const Tensor input = move_axis(stored(move_axis(given, 1, 4)), 4, 1);
  const Shape images{input.size(0), volume.result_shape()[2]},
      channels{groups, weight.size(2), weight.size(1)};
  const Tensor unfolded = input.builder().map(
      {images[0], images[1], input.size(3), input.size(4), channels[0], channels[1], channels[2]},
      [&](const Index& i) {
        const Expr plane = i[1] * window.stride[0] + i[5] * window.dilation[0] - window.padding_before[0];
        const Expr element = input.at({i[0], i[4] * weight.size(1) + i[6], plane, i[2], i[3]});
        return when(plane >= 0 && plane < input.size(2), element, real(0, DType::f32));
      });
  const Tensor planes = reshape(is_pointwise_along(volume, 0) ? move_axis(input, 1, 4) : stored(unfolded),
                                {product(images), input.size(3), input.size(4), product(channels)});
  return {.input = move_axis(planes, 3, 1),
          .weight = reshape(transpose(weight, 1, 2), {weight.size(0), weight.size(1) * weight.size(2),
                                                      weight.size(3), weight.size(4)}),
          .window = within_planes(window),
          .groups = groups};
}

std::optional<Declined> unfit_for_gemm(const ConvolutionProblem& problem, const Selection& selection,
                                       bool takes_integers = false) {
  const bool is_integer_plane = problem.input.dtype() == DType::i32 && problem.input.rank() <= 4;
  if (!computes_in_float32(problem.input) && !(takes_integers && is_integer_plane)) return not_float32;
  if (problem.groups > 1 && problem.weight.size(1).is(1)) return Declined{"each group has one channel"};
  return is_thin(problem, selection.machines.costs()) ? std::optional(too_thin) : std::nullopt;
}

class PlanarConvolution : public LibraryKernel {
 public:
  Contract contract(const Node& /*node*/) const override {
    return {.operands = {{.innermost_axis = 1}}, .result_order = {0, 2, 3, 1}, .takes_epilogue = true};
  }

 protected:
  explicit PlanarConvolution(std::string_view name) : LibraryKernel(name, Convolution::kind) {}

  // Calls the kernel, with the input and the weight in its form. The input has its compute type.
  using Convolve = std::function<Lowered(ConvolutionProblem planar, const Shape& result)>;

  Tensor sums_of(const ConvolutionProblem& planar, const Shape& result) const {
    return call(planar.input.builder(), planar.composite(), result, DType::f32)[0];
  }

  static Lowered convolve_planes(const Application& convolution, const Convolve& convolve) {
    auto problem = ConvolutionProblem::of(convolution);
    const auto bias = std::exchange(problem.bias, {});
    problem.input = cast(problem.input, compute_type(problem.input.dtype()));
    const Shape& shape = convolution.result().shape();
    const bool is_volume = shape.size() == 5;
    problem = is_volume ? planes_of(problem) : problem.with_two_axes();
    Lowered lowered = convolve(problem, problem.result_shape());
    if (std::holds_alternative<Declined>(lowered)) return lowered;
    Tensor sums = std::get<Tensors>(lowered)[0];
    if (is_volume) sums = transpose(reshape(sums, {shape[0], shape[2], shape[1], shape[3], shape[4]}), 1, 2);
    return Tensors{with_filter_bias(reshape(sums, shape), bias, convolution.result().dtype())};
  }

  // The window's size is in `taps`, from `first_tap` on.
  static std::string planar_window_text(CallSource& source, const Exprs& taps, size_t first_tap) {
    const step::LibraryCall& call = source.call();
    return window_text(source, call.operation<Convolution>().window(call.composite),
                       {taps[first_tap], taps[first_tap + 1]});
  }

  // The window's height is the weight's size along `axis`.
  static std::optional<LineWindow> lines_read(const step::LibraryCall& call, int axis) {
    const Window window = call.operation<Convolution>().window(call.composite);
    const auto height = call.operands[Convolution::weight].sizes[axis].as_int();
    const auto padding = window.padding_before[0].as_int();
    if (!height || !padding) return std::nullopt;
    return LineWindow{(*height - 1) * window.dilation[0] + 1, window.stride[0], *padding};
  }

  static std::string input_text(CallSource& source) {
    return source.view(source.operand(Convolution::input), {0, 2, 3, 1});
  }
};

// The weight is [channels / groups, window..., channels].
class DepthwiseConvolution final : public PlanarConvolution {
 public:
  DepthwiseConvolution() : PlanarConvolution("depthwise convolution") {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (!computes_in_float32(problem.input)) return not_float32;
    if (problem.groups == 1 || (!problem.weight.size(1).is(1) && !has_groups_within_vectors(problem)))
      return Declined{"it has no groups of 1, 2, 4 or 8 channels"};
    if (problem.input.rank() > 4) return plane_by_plane(convolution, problem);
    if (is_thin(problem, selection.machines.costs())) return too_thin;
    return convolve_planes(convolution, [&](ConvolutionProblem planar, const Shape& result) {
      arrange(planar);
      return Tensors{sums_of(planar, result)};
    });
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    return approximate_count(joined(result, without(operands[Convolution::weight], 3)));
  }

  std::optional<LineWindow> line_window(const step::LibraryCall& call) const override {
    return lines_read(call, 1);
  }

  void emit(CallSource& source) const override {
    const Operand& weight = source.operand(Convolution::weight);
    source.invoke(library_header, "depthwise_convolution",
                  {{"input", input_text(source)},
                   {"weights", source.address(weight)},
                   {"window", planar_window_text(source, weight.sizes, 1)},
                   {"result", source.result()},
                   {"neighbours", source.scalar(weight.sizes[0])}});
  }

 private:
  // A sum over the taps along the first axis, each a convolution of planes.
  static Lowered plane_by_plane(const Application& convolution, const ConvolutionProblem& volume) {
    constexpr int64_t most_taps = 7;
    const int64_t taps = volume.weight.size(2).as_int().value_or(0);
    if (volume.input.rank() > 5 || taps < 1 || taps > most_taps) return Declined{"its window is too deep"};
    const Window& window = volume.window;
    const Tensor given = cast(volume.input, DType::f32), input = stored(move_axis(given, 1, 4));
    const Shape shape = volume.result_shape();
    const Tensor planes = move_axis(
        reshape(input, joined({input.size(0) * input.size(1)}, without(without(input.shape(), 0), 0))), 3, 1);
    std::optional<Tensor> sums;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Tensor each = convolve(
          {planes, cast(pick(volume.weight, 2, tap), DType::f32), {}, within_planes(window), volume.groups});
      sums = convolution.builder().map(shape, [&](const Index& i) {
        const Expr plane = i[2] * window.stride[0] + tap * window.dilation[0] - window.padding_before[0];
        const Expr term =
            when(plane >= 0 && plane < input.size(1),
                 each.at({i[0] * input.size(1) + plane, i[1], i[3], i[4]}), real(0, DType::f32));
        return sums ? sums->at(i) + term : term;
      });
    }
    return Tensors{with_filter_bias(*sums, volume.bias, convolution.result().dtype())};
  }

  static void arrange(ConvolutionProblem& planar) {
    if (planar.weight.size(1).is(1)) {  // Each of a channel's filters gets a copy of it.
      const Expr filters = planar.weight.size(0);
      planar.input = view(planar.input, with(planar.input.shape(), 1, filters),
                          [&](const Index& i) { return with(i, 1, i[1] / max(filters / planar.groups, 1)); });
    }
    planar.weight = stored(cast(move_axis(planar.weight, 0, 3), DType::f32));
  }
};

// The weight is [groups, panels, window..., channels / groups, panel_width].
class GemmConvolution final : public PlanarConvolution {
 public:
  GemmConvolution() : PlanarConvolution("GEMM convolution") {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (const auto declined = unfit_for_gemm(problem, selection)) return *declined;
    return convolve_planes(convolution, [&](ConvolutionProblem planar, const Shape& result) {
      const bool copies = copies_bands(planar, result);
      const Expr depth = product(without(planar.weight.shape(), 0));
      arrange(planar);
      prim::Composite node = planar.composite();
      if (selection.is_static(problem.weight))
        offer_to_skip_zeros(convolution.builder(), node, depth, result[1] / planar.groups,
                            selection.machines.costs());
      node.scalars.push_back(boolean(copies));
      return call(convolution.builder(), node, result, DType::f32);
    });
  }

  Contract contract(const Node& node) const override {
    Contract contract = PlanarConvolution::contract(node);
    if (node.as<prim::Composite>()->scalars.back().is_true())
      contract.operands[0].also_accepts = [](const Operand& input, DType /*type*/) {
        return input.strides[3].is(1) && !input.sizes[3].is(1);
      };
    return contract;
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    const Shape& weight = operands[Convolution::weight];
    return approximate_count(joined(result, {weight.begin() + 2, weight.end() - 1}));
  }

  std::optional<LineWindow> line_window(const step::LibraryCall& call) const override {
    return lines_read(call, 2);
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "convolution",
                  {{"input", input_text(source)},
                   {"packed", source.address(source.operand(Convolution::weight))},
                   {"filters", source.scalar(source.call().result().sizes[1])},
                   {"groups", source.scalar(source.call().operation<Convolution>().groups())},
                   {"window", planar_window_text(source, source.operand(Convolution::weight).sizes, 2)},
                   {"result", source.result()},
                   {"most_density", most_density_text(source)}});
  }

 private:
  // The kernel then moves the channels last as it copies, which saves a pass over the input.
  static bool copies_bands(const ConvolutionProblem& planar, const Shape& result) {
    const Shape& weight = planar.weight.shape();
    const bool overlaps =
        (weight[2] * weight[3] > planar.window.stride[0] * planar.window.stride[1]).is_true();
    return overlaps && planar.window.dilation[0] == 1 && planar.window.dilation[1] == 1 &&
           (weight[1] >= 16 && weight[1] <= 64 && weight[0] / planar.groups <= 256).is_true() &&
           !(result[3] < 10).is_true();
  }

  static void arrange(ConvolutionProblem& planar) {
    const Shape& shape = planar.weight.shape();
    planar.weight = packed(reshape(move_axis(planar.weight, 1, 3),
                                   {planar.groups, shape[0] / planar.groups, shape[2], shape[3], shape[1]}));
  }
};

// Three axes of space, with so few filters that unfolding the planes first would cost a large share.
// The weight is [groups, panels, window rows, window columns, planes, channels / groups, panel_width].
class VolumeConvolution final : public LibraryKernel {
 public:
  VolumeConvolution() : LibraryKernel("volume convolution", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    auto problem = ConvolutionProblem::of(convolution);
    const Shape weight = problem.weight.shape(), result = convolution.result().shape();
    if (!computes_in_float32(problem.input)) return not_float32;
    if (result.size() != 5) return Declined{"it is no volume"};
    const Window& window = problem.window;
    const Expr filters = weight[0] / problem.groups;
    const bool overlaps = (weight[3] * weight[4] > window.stride[1] * window.stride[2]).is_true();
    const bool suits = (weight[1] >= 16 && weight[1] * weight[2] <= 384 && filters <= 128).is_true();
    if (!overlaps || !suits || window.dilation[1] > 1 || window.dilation[2] > 1 || (result[4] < 10).is_true())
      return Declined{"its windows or lines do not suit bands"};
    const auto bias = std::exchange(problem.bias, {});
    problem.input = cast(problem.input, DType::f32);
    const Tensor ordered = move_axis(move_axis(problem.weight, 2, 4), 1, 4);
    problem.weight = packed(reshape(ordered, joined({problem.groups, filters}, without(ordered.shape(), 0))));
    prim::Composite node = problem.composite();
    if (selection.is_static(convolution.operand(Convolution::weight)))
      offer_to_skip_zeros(convolution.builder(), node, product(without(weight, 0)), filters,
                          selection.machines.costs());
    const Tensor sums = call(convolution.builder(), node, result, DType::f32)[0];
    return Tensors{with_filter_bias(sums, bias, convolution.result().dtype())};
  }

  Contract contract(const Node& /*node*/) const override {
    const auto has_dense_lines = [](const Operand& input, DType /*type*/) { return input.strides[4].is(1); };
    return {.operands = {{.innermost_axis = 1, .also_accepts = has_dense_lines}},
            .result_order = {0, 2, 3, 4, 1},
            .takes_epilogue = true};
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    const Shape& weight = operands[Convolution::weight];
    return approximate_count(joined(result, {weight.begin() + 2, weight.end() - 1}));
  }

  void emit(CallSource& source) const override {
    const step::LibraryCall& call = source.call();
    const Operand &input = source.operand(Convolution::input), &weight = source.operand(Convolution::weight);
    const Window window = call.operation<Convolution>().window(call.composite);
    const Shape& result = call.result().sizes;
    source.invoke(library_header, "convolution",
                  {{"input", source.view(input, {0, 3, 4, 1})},
                   {"packed", source.address(weight)},
                   {"filters", source.scalar(result[1])},
                   {"groups", source.scalar(call.operation<Convolution>().groups())},
                   {"window", window_text(source, within_planes(window), {weight.sizes[2], weight.sizes[3]})},
                   {"result", source.result()},
                   {"planes", designated({{"is_present", "true"},
                                          {"count", source.scalar(input.sizes[2])},
                                          {"floats_apart", source.scalar(input.strides[2])},
                                          {"taps", source.scalar(weight.sizes[4])},
                                          {"stride", source.scalar(window.stride[0])},
                                          {"padding", source.scalar(window.padding_before[0])},
                                          {"dilation", source.scalar(window.dilation[0])},
                                          {"outputs", source.scalar(result[2])}})},
                   {"most_density", most_density_text(source)}});
  }
};

// A window along the first axis alone, as video models have, sees each plane as one row.
class PlanesAsRows final : public Implementation {
 public:
  PlanesAsRows() : Implementation("convolution of planes as rows", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& /*selection*/) const override {
    auto problem = ConvolutionProblem::of(convolution);
    auto& [input, weight, bias, window, groups] = problem;
    if (input.rank() != 5 || !is_pointwise_along(problem, 1) || !is_pointwise_along(problem, 2))
      return Declined{"it is no volume whose window lies along the first axis"};
    input = reshape(input, {input.size(0), input.size(1), input.size(2), input.size(3) * input.size(4)});
    weight = pick(weight, 4, 0);
    window = {{window.stride[0], 1},
              {window.dilation[0], 1},
              {window.padding_before[0], 0},
              {window.padding_after[0], 0}};
    const Tensor result = convolution.result();
    return Tensors{
        reshape(result.builder().composite(problem.composite(), problem.result_shape(), result.dtype())[0],
                result.shape())};
  }
};

// Few filters would leave lanes empty.
class TapsAsFilters final : public Implementation {
 public:
  TapsAsFilters() : Implementation("convolution by taps", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (!computes_in_float32(problem.input)) return not_float32;
    if (!suits_taps(problem, selection.machines.costs().tap_filters))
      return Declined{"it has no few filters, of many channels and stride 1"};
    return Tensors{convolve_by_taps(problem, convolution.result().dtype())};
  }
};

// After the paddings, the node's scalars are these, and then the panels' own.
enum NarrowScalar : uint8_t { first_tap = 4, padding_word = 6 };

class NarrowConvolutionBase : public PlanarConvolution {
 public:
  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (const auto declined = unfit_for_gemm(problem, selection, takes_integers())) return *declined;
    if (!selection.is_static(problem.weight) || problem.weight.numel().is(0))
      return Declined{"it has no constant weights"};
    return convolve_planes(convolution, [&](const ConvolutionProblem& planar, const Shape& result) {
      const Tensor filters = move_axis(planar.weight, 1, 3);
      const Tensor matrix =
          transpose(reshape(filters, {filters.size(0), product(without(filters.shape(), 0))}), 0, 1);
      prim::Composite node = planar.composite();
      node.scalars.insert(node.scalars.end(), {filters.size(1), filters.size(2)});
      return multiply({planar, read_coding(matrix), node, result, problem.input.dtype()});
    });
  }

  Contract contract(const Node& node) const override {
    Contract contract = PlanarConvolution::contract(node);
    contract.operands = {word_demand(1)};
    return contract;
  }

  // It counts a word of weights as one step.
  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    return approximate_count(joined(result, {operands[Convolution::weight][2]}));
  }

  void emit(CallSource& source) const override {
    const Exprs& scalars = source.call().composite.scalars;
    source.invoke(library_header, "narrow_convolution",
                  {{"input", word_view(source, {0, 2, 3, 1})},
                   {"words", words_text(source)},
                   {"padding", fmt::format("u32({})", source.scalar(scalars[padding_word]))},
                   {"weights", weights_text(source)},
                   {"filters", source.scalar(source.call().result().sizes[1])},
                   {"groups", source.scalar(source.call().operation<Convolution>().groups())},
                   {"window", planar_window_text(source, scalars, first_tap)},
                   {"result", source.result()}});
  }

 protected:
  using PlanarConvolution::PlanarConvolution;

  struct Job {
    const ConvolutionProblem& planar;
    Coding weights;
    prim::Composite node;
    const Shape& result;
    DType type;  // Of the input, before it was widened.
  };
  virtual Lowered multiply(Job job) const = 0;
  virtual bool takes_integers() const { return false; }
};

// Four channels to a word, so that vectors run along an image's rows rather than its few channels.
Tensor as_padded_words(Tensor codes) {
  const Expr channels = codes.size(1);
  return codes.builder().map(with(codes.shape(), 1, ceil_div(channels, 4)), [&](const Index& i) {
    Expr word = integer(0, DType::u32);
    for (int field = 0; field < 4; ++field) {
      const Expr channel = 4 * i[1] + field;
      const Expr code = cast(codes.at(with(i, 1, min(channel, channels - 1))), DType::u32);
      word = word + select(channel < channels, code * (1 << 8 * field), integer(0, DType::u32));
    }
    return word;
  });
}

class IntegerConvolution final : public NarrowConvolutionBase {
 public:
  IntegerConvolution() : NarrowConvolutionBase("integer convolution") {}

 private:
  bool takes_integers() const override { return true; }

  Lowered multiply(Job job) const override {
    const ConvolutionProblem& planar = job.planar;
    if (computes_in_float32(planar.input) && has_groups_within_vectors(planar))
      return Declined{"its groups would leave the vectors partly empty"};
    const auto bytes = ByteProduct::of(job.weights, planar.input.dtype());
    if (!bytes) return Declined{"its weights are not int8, without groups or zero points"};
    const auto input = read_quantised(planar.input, axes_of(planar.input.shape()));
    const int64_t zero = input ? input->zero.as_int().value_or(-1) : -1;
    if (!input || zero < 0 || zero > 255)
      return Declined{"its input is not quantised to bytes, with one fixed zero point"};
    const int64_t channels = planar.weight.size(1).range().low, extra = -channels & 3,
                  padded = channels + extra;
    if (extra != 0 && planar.groups > 1) return Declined{"its groups are not of whole words"};
    const Tensor codes = extra == 0 ? input->codes : as_padded_words(input->codes);
    job.node.operands[Convolution::input] = codes.id();
    job.node.scalars.emplace_back(zero * 0x01010101);
    pass_bytes_to(
        job.node, *bytes, codes.builder(), planar.groups, job.weights.depth / channels * padded,
        [&](Expr k) { return select(k % padded < channels, k / padded * channels + k % padded, -1); });
    const Tensor sums = call(codes.builder(), job.node, job.result, DType::i32)[0];
    return Tensors{bytes->finish(sums, 1, *input, planar.input.dtype())};
  }
};

class NarrowConvolution final : public NarrowConvolutionBase {
 public:
  NarrowConvolution() : NarrowConvolutionBase("narrow convolution") {}

 private:
  Lowered multiply(Job job) const override {
    if (job.weights.bits == 32 || job.weights.order) return Declined{"its weights are float32"};
    Builder& builder = job.planar.input.builder();
    const Panels panels(builder, job.weights, job.planar.groups);
    job.node.operands[Convolution::input] =
        cast(job.planar.input, word_type(job.type, job.planar.weight.size(1))).id();
    job.node.scalars.emplace_back(0);
    panels.pass_to(job.node);
    return Tensors{panels.finish(call(builder, job.node, job.result, DType::f32)[0], 1)};
  }
};

}  // namespace

const Implementation& integer_convolution() { return instance_of<IntegerConvolution>(); }
const Implementation& narrow_convolution() { return instance_of<NarrowConvolution>(); }
const Implementation& depthwise_convolution() { return instance_of<DepthwiseConvolution>(); }
const Implementation& convolution_by_taps() { return instance_of<TapsAsFilters>(); }
const Implementation& planes_as_rows() { return instance_of<PlanesAsRows>(); }
const Implementation& volume_convolution() { return instance_of<VolumeConvolution>(); }
const Implementation& gemm_convolution() { return instance_of<GemmConvolution>(); }

}  // namespace ingot::codegen::cpu
