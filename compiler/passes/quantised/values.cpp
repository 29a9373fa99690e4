#include "compiler/passes/quantised/values.h"

#include <algorithm>
#include <cstring>

#include "compiler/expr/index_algebra.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot {
namespace {

// A mask that protects nothing would make equal loads look different.
Expr without_needless_mask(const Graph& graph, Expr read) {
  const Shape& shape = graph[read.source()].shape;
  for (size_t i = 0; i < shape.size(); ++i) {
    const Interval range = read.subscripts()[i].range();
    if (range.low < 0 || range.high >= shape[i].range().low) return read;
  }
  return load(read.source(), read.dtype(), read.subscripts());
}

Expr expand(const Graph& graph, Expr element, const std::function<bool(const Node&)>& stops_at,
            int& allowance) {
  return rewrite_upward(element, [&](Expr part) {
    if (part.op() != Op::load) return part;
    const Node& source = graph[part.source()];
    const auto* map = source.as<prim::Map>();
    if (map == nullptr || map->is_stored || (stops_at && stops_at(source)) || --allowance < 0)
      return without_needless_mask(graph, part);
    Index index;
    for (const Expr subscript : part.subscripts()) index.push_back(recombine(subscript));
    return expand(graph, mask_loads(substitute(map->value, axes_of(source.shape), index), part.mask()),
                  stops_at, allowance);
  });
}

template <class T>
Interval extremes(std::string_view bytes) {
  T low = std::numeric_limits<T>::max(), high = std::numeric_limits<T>::min();
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(T)) {
    T value{};
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return {low, high};
}

Interval extremes(std::string_view bytes, DType type) {
  switch (type) {
    case DType::u8: return extremes<uint8_t>(bytes);
    case DType::i8: return extremes<int8_t>(bytes);
    case DType::u16: return extremes<uint16_t>(bytes);
    case DType::i16: return extremes<int16_t>(bytes);
    case DType::u32: return extremes<uint32_t>(bytes);
    case DType::i32: return extremes<int32_t>(bytes);
    case DType::i64: return extremes<int64_t>(bytes);
    default: return {};
  }
}

}  // namespace

Expr through_maps(const Graph& graph, Expr element, const std::function<bool(const Node&)>& stops_at) {
  int allowance = 200;
  return expand(graph, element, stops_at, allowance);
}

Interval range_by_value(const Graph& graph, Expr value) {
  const auto bounded = [&](Expr part) {
    if (part.op() != Op::load || !is_integer(part.dtype()) || part.dtype() == DType::u64) return part;
    const auto* constant = graph[part.source()].as<prim::Constant>();
    if (constant == nullptr || !constant->keys.empty() || constant->data.size() == 0) return part;
    const Interval range = extremes(constant->data.view(), part.dtype());
    note_reading(constant->data.size());
    return max(min(part, range.high), range.low);
  };
  return rewrite_upward(value, bounded).range();
}

int64_t integer_at(const Node& constant, int64_t position) {
  const size_t width = byte_size(constant.dtype);
  return extremes(std::get<prim::Constant>(constant.primitive).data.view().substr(position * width, width),
                  constant.dtype)
      .low;
}

}  // namespace ingot
