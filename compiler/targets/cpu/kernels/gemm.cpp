// Matrix products: with weights that are packed at compile time, and with two computed matrices.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/ops/tensors.h"
#include "compiler/targets/cpu/kernels/packing.h"
#include "compiler/targets/cpu/kernels/panels.h"
#include "compiler/targets/cpu/kernels/skipped_zeros.h"
#include "kernels/cpu/agreed_sizes.h"

namespace ingot::codegen::cpu {
namespace {

Tensor with_two_batch_axes(Tensor x, DType type = DType::f32) {
  x = cast(x, type);
  while (x.rank() < 4) x = unsqueeze(x, 0);
  const Shape& shape = x.shape();
  return reshape(x, {product({shape.begin(), shape.end() - 3}), x.size(-3), x.size(-2), x.size(-1)});
}

constexpr Declined no_weights{"its right operand is not one constant matrix"};

std::optional<Coding> weights_of(const Application& product, const Selection& selection) {
  const auto matrix = shared_matrix(product.operand(Matmul::right), selection.is_static);
  return matrix ? std::optional(read_coding(*matrix)) : std::nullopt;
}

class GemmBase : public LibraryKernel {
 protected:
  explicit GemmBase(std::string_view name) : LibraryKernel(name, Matmul::kind) {}

  Tensors multiply(const Application& product, Tensor left, Tensor right) const {
    return multiply(product, {product.composite().operation, {left.id(), right.id()}});
  }

  Tensors multiply(const Application& product, const prim::Composite& node) const {
    const Shape& shape = product.result().shape();
    const Shape& left = product.builder().tensor(node.operands[Matmul::left]).shape();
    const Tensor sums = call(product.builder(), node, with(left, 3, shape.back()), DType::f32)[0];
    return {finish_matmul(product, reshape(sums, shape))};
  }
};

class NarrowGemmBase : public LibraryKernel {
 public:
  Contract contract(const Node& /*node*/) const override {
    return {.operands = {word_demand(3)}, .takes_epilogue = true, .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "narrow_matmul",
                  {{"left", word_view(source, {0, 1, 2, 3})},
                   {"words", words_text(source)},
                   {"weights", weights_text(source)},
                   {"columns", source.scalar(source.call().result().sizes.back())},
                   {"result", source.result()}});
  }

 protected:
  explicit NarrowGemmBase(std::string_view name) : LibraryKernel(name, Matmul::kind) {}

  Tensor sums_of(const Application& product, const prim::Composite& node, DType type) const {
    const Shape& shape = product.result().shape();
    const Shape& left = product.builder().tensor(node.operands[Matmul::left]).shape();
    return reshape(call(product.builder(), node, with(left, 3, shape.back()), type)[0], shape);
  }
};

class IntegerGemm final : public NarrowGemmBase {
 public:
  IntegerGemm() : NarrowGemmBase("integer GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Tensor left = product.operand(Matmul::left);
    const DType type = compute_type(left.dtype());
    if (type != DType::f32 && type != DType::i32) return Declined{"it computes in neither float32 nor int32"};
    const int last = left.rank() - 1;
    const auto rows = read_quantised(left, {axes_of(left.shape()).back()});
    if (!rows) return Declined{"its left operand is not quantised to bytes"};
    const auto weights = weights_of(product, selection);
    const auto bytes = weights ? ByteProduct::of(*weights, type) : std::nullopt;
    if (!weights || !bytes)
      return Declined{"its right operand is not weights of int8, without groups or zero points"};
    const int64_t extra = -weights->depth & 3;
    const Exprs none(left.rank(), 0);
    const Tensor codes =
        extra == 0 ? rows->codes : pad(rows->codes, none, with(none, last, extra), integer(0, DType::u8));
    prim::Composite node{product.composite().operation, {with_two_batch_axes(codes, DType::u8).id()}};
    pass_bytes_to(node, *bytes, product.builder(), 1, weights->depth + extra,
                  [&](Expr k) { return select(k < weights->depth, k, -1); });
    const Tensor sums = sums_of(product, node, DType::i32);
    return Tensors{finish_matmul(product, bytes->finish(sums, last, *rows, type))};
  }
};

// Points and colours, and their moments. Two of the three sides would leave a kernel's vectors nearly empty.
class ShortSides final : public Implementation {
 public:
  ShortSides() : Implementation("product of short sides", Matmul::kind) {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const auto is_short = [](Expr side) { return side.range().high <= ingot::cpu::longest_shuffled_stride; };
    const Tensor left = product.operand(Matmul::left), right = product.operand(Matmul::right);
    const int last = left.rank() - 1;
    if (is_short(right.size(-1)) && is_short(left.size(-1)))
      return product.operation<Matmul>().compose(product);
    if (!is_short(right.size(-1)) || !is_short(left.size(-2)) || (left.size(-1) < long_depth).is_true() ||
        selection.is_static(right))
      return Declined{"it has no two sides of up to 4"};
    const DType type = compute_type(left.dtype());
    const Tensor terms =
        unsqueeze(cast(left, type), last) * unsqueeze(transpose(cast(right, type), last - 1, last), last - 1);
    return Tensors{finish_matmul(product, reduce(Reducer::sum, terms, {last + 1}, KeepDim::no))};
  }

 private:
  static constexpr int64_t long_depth = 1024;
};

class NarrowGemm final : public NarrowGemmBase {
 public:
  NarrowGemm() : NarrowGemmBase("narrow GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    if (!computes_in_float32(product.result())) return not_float32;
    const auto weights = weights_of(product, selection);
    if (!weights) return no_weights;
    if (weights->bits == 32) return Declined{"its weights are float32"};
    const Tensor left = in_order(product.operand(Matmul::left), *weights);
    const Panels panels(product.builder(), *weights);
    prim::Composite node{product.composite().operation,
                         {with_two_batch_axes(left, word_type(left.dtype(), left.size(-1))).id()}};
    panels.pass_to(node);
    return Tensors{
        finish_matmul(product, panels.finish(sums_of(product, node, DType::f32), left.rank() - 1))};
  }
};

// The right operand is [1, panels, depth, panel_width].
class PackedGemm final : public GemmBase {
 public:
  PackedGemm() : GemmBase("packed GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    if (!computes_in_float32(product.result())) return not_float32;
    const auto weights = weights_of(product, selection);
    if (!weights) return no_weights;
    const Tensor left = with_two_batch_axes(product.operand(Matmul::left));
    prim::Composite node{product.composite().operation,
                         {left.id(), Panels(product.builder(), *weights).codes().id()}};
    offer_to_skip_zeros(product.builder(), node, left.size(3), product.result().size(-1),
                        selection.machines.costs());
    return multiply(product, node);
  }

  Contract contract(const Node& /*node*/) const override {
    return {.operands = {Demand{}}, .takes_epilogue = true, .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "matmul_packed",
                  {{"left", source.view(source.operand(Matmul::left))},
                   {"packed", source.address(source.operand(Matmul::right))},
                   {"columns", source.scalar(source.call().result().sizes.back())},
                   {"result", source.result()},
                   {"most_density", most_density_text(source)}});
  }
};

class PairGemm final : public GemmBase {
 public:
  PairGemm() : GemmBase("GEMM of pairs") {}

  Lowered lower(const Application& product, const Selection& /*selection*/) const override {
    constexpr int64_t least_side = 16;
    const Tensor left = product.operand(Matmul::left), right = product.operand(Matmul::right);
    if (right.dtype() != DType::bf16) return Declined{"it is not of bfloat16"};
    if ((left.size(-2) < least_side || left.size(-1) < least_side || right.size(-1) < least_side).is_true())
      return Declined{"its matrices are thin"};
    const Expr depth = left.size(-1), even = (depth % 2).is(0) ? depth : 2 * ceil_div(depth, 2);
    const auto in_pairs = [&](Tensor x, int axis) {
      x = with_two_batch_axes(x, DType::bf16);
      if (same(even, depth)) return x;
      return x.builder().map(with(x.shape(), axis, even), [&](const Index& i) {
        return when(i[axis] < depth, x.at(i), real(0, DType::bf16));
      });
    };
    return multiply(product, in_pairs(left, 3), in_pairs(right, 2));
  }

  Contract contract(const Node& /*node*/) const override {
    return {.operands = {word_demand(3), word_demand(2)}, .takes_epilogue = true, .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "pair_matmul",
                  {{"left", word_view(source, {0, 1, 2, 3})},
                   {"right", word_view(source, {0, 1, 2, 3}, Matmul::right)},
                   {"result", source.result()}});
  }
};

class Gemm final : public GemmBase {
 public:
  Gemm() : GemmBase("GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    if (!computes_in_float32(product.result())) return not_float32;
    if (has_tiny_matrices(product, selection.machines.costs().tiny_gemm))
      return Declined{"its matrices are tiny, or one term deep"};
    const Tensor result = product.result();
    if (is_half(product.operand(Matmul::left).dtype()) && (result.size(-2).is(1) || result.size(-1).is(1)))
      return Declined{"it would widen a matrix that a generated reduction reads once"};
    const Tensor right = with_two_batch_axes(product.operand(Matmul::right));
    return multiply(product, with_two_batch_axes(product.operand(Matmul::left)), right);
  }

  Contract contract(const Node& /*node*/) const override {
    return {.operands = {Demand{}, Demand{}}, .takes_epilogue = true, .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "matmul",
                  {{"left", source.view(source.operand(Matmul::left))},
                   {"right", source.view(source.operand(Matmul::right))},
                   {"result", source.result()}});
  }
};

}  // namespace

const Implementation& integer_gemm() { return instance_of<IntegerGemm>(); }
const Implementation& short_sides() { return instance_of<ShortSides>(); }
const Implementation& narrow_gemm() { return instance_of<NarrowGemm>(); }
const Implementation& packed_gemm() { return instance_of<PackedGemm>(); }
const Implementation& pair_gemm() { return instance_of<PairGemm>(); }
const Implementation& gemm() { return instance_of<Gemm>(); }

}  // namespace ingot::codegen::cpu
