// A matrix of weights in panels, as narrow as it came: see kernels/cpu/packing.h and cpu::NarrowWeights.
#pragma once

#include "compiler/passes/quantised/byte_product.h"
#include "compiler/passes/quantised/coding.h"
#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {

class Panels {
 public:
  // The columns form `parts` equal matrices, each with panels of its own.
  explicit Panels(Builder& builder, Coding coding, int64_t parts = 1);

  Tensor codes() const { return codes_; }

  // As float32, read from the panels of a matrix with one part.
  Expr at(Expr k, Expr column) const;

  // Appends the operands and the scalar that `weights_text` reads.
  void pass_to(prim::Composite& node) const;

  // Sums over the panels, with the scales that they leave out. `axis` is that of the columns.
  Tensor finish(Tensor sums, int axis) const;

 private:
  Tensor in_panels(Expr lines, const std::function<Expr(Expr line, Expr column)>& element) const;
  Tensor packed_codes() const;
  Tensor packed_factors(Expr part, float otherwise) const;
  std::optional<Tensor> packed_table() const;
  bool is_in_words() const;

  Builder& builder_;
  Coding coding_;
  int64_t parts_;
  Tensor codes_, scales_, zeros_, offsets_;
  std::optional<Tensor> table_, column_scales_;
};

// Each gives source for a field of cpu::NarrowGemm, whose left is the call's first operand.
std::string weights_text(CallSource& source);
std::string words_text(CallSource& source);
// The depth is last in `order`, or for the right operand last but one.
std::string word_view(CallSource& source, std::initializer_list<int> order, size_t operand = 0);

// Words of a left operand lie side by side.
Demand word_demand(int depth_axis);

// For a left operand of bfloat16, which stays so if its runs of `depth` hold whole pairs.
inline DType word_type(DType type, Expr depth) {
  return type == DType::bf16 && (depth % 2).is(0) ? type : DType::f32;
}

// With `step` giving the weights' own step, or -1, for each of `depth` padded ones.
void pass_bytes_to(prim::Composite& node, const ByteProduct& bytes, Builder& builder, int64_t parts,
                   int64_t depth, const std::function<Expr(Expr)>& step);

}  // namespace ingot::codegen::cpu
