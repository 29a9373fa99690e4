#include "compiler/targets/cpu/kernels/panels.h"

#include <array>

#include "compiler/graph/compose.h"
#include "compiler/passes/quantised/values.h"
#include "kernels/cpu/packing.h"

namespace ingot::codegen::cpu {
namespace {

using ingot::cpu::panel_width;
using ingot::cpu::run_steps;

enum PanelOperand : uint8_t {
  codes_operand = 1,
  scales_operand,
  zeros_operand,
  offsets_operand,
  table_operand
};

// The node's last scalar is a place in this list.
constexpr auto codecs = std::to_array<std::string_view>(
    {"", "f16", "bf16", "f8e4m3", "f8e5m2", "int8", "int4", "offset_int8", "offset_int4", "table"});

Expr codec_of(const Coding& coding) {
  std::string name(source_name_of(coding.code.dtype()));
  if (coding.code.dtype() == DType::u8) {
    const bool is_general =
        !coding.offset.is_null() || (!coding.zero.is_null() && is_float(coding.zero.dtype()));
    name = coding.table ? "table" : fmt::format("{}int{}", is_general ? "offset_" : "", coding.bits);
  }
  return static_cast<size_t>(std::ranges::find(codecs, name) - codecs.begin()) % codecs.size();
}

Expr bits_of(Expr code) {
  return cast(code.dtype() == DType::bf16 ? bit_cast(code, DType::u16) : cast(code, DType::u8), DType::u32);
}

std::string factors_text(CallSource& source, const Operand& factors) {
  const Expr groups = factors.sizes[1];
  const bool is_uniform = factors.sizes[0].is(1) && groups.is(1);
  return designated({{"data", source.address(factors)},
                     {"type", fmt::format("DType::{}", source_name_of(source.type_of(factors)))},
                     {"panel_stride", source.scalar(is_uniform ? Expr(0) : groups)},
                     {"group_stride", groups.is(1) ? "0" : "1"}});
}

}  // namespace

Panels::Panels(Builder& builder, Coding coding, int64_t parts)
    : builder_(builder),
      coding_(std::move(coding)),
      parts_(parts),
      codes_(packed_codes()),
      scales_(packed_factors(coding_.scale, 1)),
      zeros_(packed_factors(coding_.zero, 0)),
      offsets_(packed_factors(coding_.offset, 0)),
      table_(packed_table()) {
  if (coding_.column_scale.is_null()) return;
  column_scales_ = builder.map({coding_.columns},
                               [&](const Index& i) { return coding_.at(coding_.column_scale, 0, i[0]); });
}

bool Panels::is_in_words() const {
  return coding_.code.dtype() == DType::bf16 || is_integer(coding_.code.dtype());
}

// Columns that pad a panel repeat the last one.
Tensor Panels::in_panels(Expr lines, const std::function<Expr(Expr, Expr)>& element) const {
  const int64_t width = coding_.columns / parts_;
  return stored(
      builder_.map({parts_, ceil_div(Expr(width), panel_width), lines, panel_width}, [&](const Index& i) {
        return element(i[2], i[0] * width + min(i[1] * panel_width + i[3], width - 1));
      }));
}

Tensor Panels::packed_codes() const {
  const auto code = [&](Expr k, Expr column) {
    return select(k < coding_.depth, coding_.at(coding_.code, k, column), integer(0, coding_.code.dtype()));
  };
  const Expr steps =
      coding_.bits == 32 ? Expr(coding_.depth) : ceil_div(Expr(coding_.depth), run_steps) * run_steps;
  if (!is_in_words()) return in_panels(steps, code);
  const int fields = 32 / coding_.bits;
  return in_panels(steps / fields, [&](Expr line, Expr column) {
    Expr word = integer(0, DType::u32);
    for (int field = 0; field < fields; ++field) {
      const Expr shift = integer(int64_t{field} * coding_.bits, DType::u32);
      word = word | apply(Op::shift_left, {bits_of(code(line * fields + field, column)), shift});
    }
    return word;
  });
}

// [panels, groups, panel_width], or one line for all.
Tensor Panels::packed_factors(Expr part, float otherwise) const {
  if (part.is_null() || part.is_constant()) {
    const std::vector<float> line(
        panel_width, part.is_null() ? otherwise : static_cast<float>(part.as_float().value_or(0)));
    return builder_.constant(Bytes::of(line), DType::f32, {1, 1, panel_width});
  }
  const Tensor all = in_panels(coding_.groups(), [&](Expr group, Expr column) {
    return coding_.at(part, group * coding_.group, column);
  });
  return reshape(all, {all.size(0) * all.size(1), all.size(2), panel_width});
}

std::optional<Tensor> Panels::packed_table() const {
  if (!coding_.table) return std::nullopt;
  const Tensor table = *coding_.table;
  return stored(builder_.map(
      {16}, [&](const Index& i) { return cast(table.at({min(i[0], table.size(0) - 1)}), DType::f32); }));
}

Expr Panels::at(Expr k, Expr column) const {
  const Expr panel = column / panel_width, lane = column % panel_width;
  const int fields = is_in_words() ? 32 / coding_.bits : 1;
  Expr code = codes_.at({0, panel, k / fields, lane});
  if (is_in_words()) {
    code = apply(Op::shift_right, {code, cast(k % fields * coding_.bits, DType::u32)}) &
           ((1 << coding_.bits) - 1);
    code = coding_.bits == 16 ? bit_cast(cast(code, DType::u16), DType::bf16) : cast(code, DType::i32);
  }
  if (table_) code = table_->at({cast(code, DType::index)});
  const auto factor = [&](Expr part, Tensor packed) {
    return part.is_null() || part.is_constant() ? part : packed.at({panel, k / coding_.group, lane});
  };
  const Expr value = decoded(code, factor(coding_.zero, zeros_), factor(coding_.scale, scales_),
                             factor(coding_.offset, offsets_));
  return column_scales_ ? value * column_scales_->at({column}) : value;
}

void Panels::pass_to(prim::Composite& node) const {
  node.operands = {node.operands[0], codes_.id(), scales_.id(), zeros_.id(), offsets_.id()};
  if (table_) node.operands.push_back(table_->id());
  node.scalars.push_back(codec_of(coding_));
}

Tensor Panels::finish(Tensor sums, int axis) const {
  if (!column_scales_) return sums;
  const Tensor scales = *column_scales_;
  return builder_.map(sums.shape(), [&](const Index& i) { return sums.at(i) * scales.at({i[axis]}); });
}

std::string weights_text(CallSource& source) {
  const std::string_view codec = codecs.at(source.call().composite.scalars.back().range().low);
  Fields fields{{"codec", codec.empty() ? "nullptr" : fmt::format("&{}_codec", codec)},
                {"codes", source.address(source.operand(codes_operand))}};
  if (codec.empty()) return designated(fields);
  Expr groups = 1;
  for (const size_t position : {scales_operand, zeros_operand, offsets_operand})
    groups = max(groups, source.operand(position).sizes[1]);
  fields.insert(fields.end(), {{"groups", source.scalar(groups)},
                               {"scales", factors_text(source, source.operand(scales_operand))},
                               {"zeros", factors_text(source, source.operand(zeros_operand))},
                               {"offsets", factors_text(source, source.operand(offsets_operand))}});
  if (codec == "table") fields.emplace_back("table", source.address(source.operand(table_operand)));
  return designated(fields);
}

std::string words_text(CallSource& source) {
  const DType type = source.type_of(source.operand(0));
  if (type == DType::f32) return "Words::floats";
  return type == DType::bf16 ? "Words::bf16_pairs" : "Words::byte_quads";
}

std::string word_view(CallSource& source, std::initializer_list<int> order, size_t operand) {
  Operand words = source.operand(operand);
  const int fields = 32 / bit_width(source.type_of(words)), depth_axis = std::rbegin(order)[operand];
  if (fields == 1) return source.view(words, order);
  for (Expr& stride : words.strides) stride = stride / fields;
  words.strides[depth_axis] = 1;
  words.sizes[depth_axis] = words.sizes[depth_axis] / fields;
  return source.view(words, order);
}

Demand word_demand(int depth_axis) {
  const auto has_whole_words = [](const Operand& view, DType type) {
    const auto is_ragged = [&](Expr stride) {
      return !stride.is(1) && !(stride * byte_size(type) % 4).is(0);
    };
    return std::ranges::none_of(view.strides, is_ragged) &&
           (type == DType::f32 ||
            std::ranges::count_if(view.strides, [](Expr stride) { return stride.is(1); }) == 1);
  };
  return {.innermost_axis = depth_axis, .only_if = has_whole_words};
}

void pass_bytes_to(prim::Composite& node, const ByteProduct& bytes, Builder& builder, int64_t parts,
                   int64_t depth, const std::function<Expr(Expr)>& step) {
  Coding padded{depth, bytes.columns(), axes_of({depth, bytes.columns()}), {}, 8};
  const Expr k = step(padded.axes[0]);
  padded.code = select(k >= 0, bytes.weight(max(k, 0), padded.axes[1]), integer(0, DType::i8));
  node.operands = {node.operands[0], Panels(builder, padded, parts).codes().id()};
  node.scalars.emplace_back(0);
}

}  // namespace ingot::codegen::cpu
