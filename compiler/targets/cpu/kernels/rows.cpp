// Scans and sorts, which take whole dense rows of any type.
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {
namespace {

class RowKernel : public LibraryKernel {
 public:
  using LibraryKernel::LibraryKernel;

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

 protected:
  static Fields rows_of(CallSource& source) {
    const Shape& sizes = source.operand(0).sizes;
    return {{"in", source.address(source.operand(0))},
            {"out", source.address(source.call().result())},
            {"rows", source.scalar(product({sizes.begin(), sizes.end() - 1}))},
            {"length", source.scalar(sizes.back())}};
  }

  static std::string_view element_of(const CallSource& source) {
    return source_name_of(source.type_of(source.operand(0)));
  }
};

class RowScan final : public RowKernel {
 public:
  RowScan() : RowKernel("row scan", Scan::kind) {}

  void emit(CallSource& source) const override {
    const std::string_view reducer = reducer_name(source.call().operation<Scan>().reducer());
    source.invoke("kernels/cpu/scan.h", fmt::format("scan<{}, {}>", reducer, element_of(source)),
                  rows_of(source));
  }
};

class RowSort final : public RowKernel {
 public:
  RowSort() : RowKernel("row sort", ArgSort::kind) {}

  void emit(CallSource& source) const override {
    Fields fields = rows_of(source);
    fields.emplace_back("keep", source.scalar(source.call().result().sizes.back()));
    fields.emplace_back("is_descending",
                        source.scalar(boolean(source.call().operation<ArgSort>().is_descending())));
    source.invoke("kernels/cpu/sort.h", fmt::format("argsort<{}>", element_of(source)), fields);
  }
};

}  // namespace

const Implementation& row_scan() { return instance_of<RowScan>(); }
const Implementation& row_sort() { return instance_of<RowSort>(); }

}  // namespace ingot::codegen::cpu
