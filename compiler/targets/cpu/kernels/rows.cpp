// Scans, sorts and compaction, which take whole dense rows of any type.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/ops/tensors.h"
#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {
namespace {

Fields rows_of(CallSource& source) {
  const Shape& sizes = source.operand(0).sizes;
  return {{"in", source.address(source.operand(0))},
          {"out", source.address(source.call().result())},
          {"rows", source.scalar(product({sizes.begin(), sizes.end() - 1}))},
          {"length", source.scalar(sizes.back())}};
}

std::string_view element_of(const CallSource& source) {
  return source_name_of(source.type_of(source.operand(0)));
}

class RowScan final : public LibraryKernel {
 public:
  RowScan() : LibraryKernel("row scan", Scan::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    if (application.operation<Scan>().axis() != application.result().rank() - 1)
      return Declined{"its axis is not the last"};
    if (application.operation<Scan>().is_logarithmic()) return Declined{"it sums exponentials"};
    return call_unchanged(application);
  }

  void emit(CallSource& source) const override {
    const std::string_view reducer = reducer_name(source.call().operation<Scan>().reducer());
    source.invoke("kernels/cpu/scan.h", fmt::format("scan<{}, {}>", reducer, element_of(source)),
                  rows_of(source));
  }
};

// The kernel gives positions. Values are gathered by whatever reads them.
class RowSort final : public LibraryKernel {
 public:
  RowSort() : LibraryKernel("row sort", Sort::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    const Tensor input = application.operand(Sort::input);
    const std::optional<Tensor> ranks = application.optional_operand(Sort::ranks);
    const Expr keep = ranks ? application.composite().scalars[0] : application.result().size(-1);
    const auto order =
        std::make_shared<Sort>(application.operation<Sort>().is_descending(), Sort::Results::positions);
    Tensor positions = call(input.builder(), {order, {input.id()}},
                            with(input.shape(), input.rank() - 1, keep), DType::i64)[0];
    if (ranks) positions = take_along_last(positions, *ranks);
    return Tensors{take_along_last(input, positions), positions};
  }

  void emit(CallSource& source) const override {
    Fields fields = rows_of(source);
    fields.emplace_back("keep", source.scalar(source.call().result().sizes.back()));
    fields.emplace_back("is_descending",
                        source.scalar(boolean(source.call().operation<Sort>().is_descending())));
    source.invoke("kernels/cpu/sort.h", fmt::format("argsort<{}>", element_of(source)), fields);
  }
};

class Compaction final : public LibraryKernel {
 public:
  Compaction() : LibraryKernel("compaction", TruePositions::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

  void emit(CallSource& source) const override {
    source.invoke("kernels/cpu/compaction.h", "find_true",
                  {{"mask", source.address(source.operand(0))},
                   {"positions", source.address(source.call().result())},
                   {"length", source.scalar(source.operand(0).sizes[0])},
                   {"count", source.scalar(source.call().result().sizes[0])}});
  }
};

}  // namespace

const Implementation& row_scan() { return instance_of<RowScan>(); }
const Implementation& row_sort() { return instance_of<RowSort>(); }
const Implementation& compaction() { return instance_of<Compaction>(); }

}  // namespace ingot::codegen::cpu
