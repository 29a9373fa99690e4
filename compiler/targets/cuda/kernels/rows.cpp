// Scans and sorts, which take whole dense rows of any type.
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/targets/cuda/routines.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

class RowKernel : public LibraryKernel {
 public:
  using LibraryKernel::LibraryKernel;

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

 protected:
  static Fields rows_of(RoutineSource& source, const std::string& kernel) {
    const Shape& sizes = source.operand(0).sizes;
    return {{"kernel", kernel},
            {"in", source.address(source.operand(0))},
            {"out", source.address(source.library_call().result())},
            {"rows", source.host().scalar(product({sizes.begin(), sizes.end() - 1}))},
            {"length", source.host().scalar(sizes.back())}};
  }
};

class RowScan final : public RowKernel {
 public:
  RowScan() : RowKernel("row scan", Scan::kind) {}

  void emit(RoutineSource& source) const override {
    const Reducer reducer = source.library_call().operation<Scan>().reducer();
    const DType type = source.type_of(source.operand(0));
    const std::string kernel = source.add_kernel(
        "kernels/cuda/scan.h",
        format("const {0}* in, {0}* out, i64 length, i64 splits, void* partials, Signals* signals",
               source_name_of(type)),
        format("scan<{}>(in, out, length, splits, partials, signals, {});", reducer_name(reducer),
               literal_text(identity_of(reducer, compute_type(type)))));
    source.invoke("scan", rows_of(source, kernel));
  }
};

class MergeSort final : public RowKernel {
 public:
  MergeSort() : RowKernel("merge sort", ArgSort::kind) {}

  void emit(RoutineSource& source) const override {
    const std::string header = "kernels/cuda/sort.h";
    const std::string kernel =
        source.add_kernel(header, "Sort sort",
                          format("sort_runs<{}>(sort);", source_name_of(source.type_of(source.operand(0)))));
    source.add_kernel(header, "Sort sort", "merge_runs(sort);");
    const step::LibraryCall& call = source.library_call();
    Fields fields = rows_of(source, kernel);
    fields.emplace_back("keep", source.host().scalar(call.result().sizes.back()));
    fields.emplace_back("is_descending",
                        source.host().scalar(boolean(call.operation<ArgSort>().is_descending())));
    source.invoke("argsort", fields);
  }
};

}  // namespace

const Implementation& row_scan() { return instance_of<RowScan>(); }
const Implementation& merge_sort() { return instance_of<MergeSort>(); }

}  // namespace ingot::codegen::cuda
