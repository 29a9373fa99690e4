#include "compiler/frontends/pt2/convolution_layouts.h"

#include <algorithm>
#include <deque>

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

// As PyTorch judges an image or a filter: strides grow from the channels through the positions to the batch.
bool has_channels_last(const TensorMeta* meta) {
  if (meta == nullptr || meta->sizes.size() < 4) return false;
  const auto [sizes, strides, offset] = example_layout(*meta);
  int64_t least = 1;
  const auto comes_next = [&](size_t axis) {
    return strides[axis] >= least && !__builtin_mul_overflow(strides[axis], sizes[axis], &least);
  };
  if (!comes_next(1)) return false;
  for (size_t axis = sizes.size() - 1; axis > 1; --axis) {
    if (!comes_next(axis)) return false;
  }
  return least != strides[1] && strides[0] >= least;
}

bool is_misrecorded(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op) {
  const auto is_last = [&](const Argument* tensor) { return has_channels_last(graph.meta_of(*tensor)); };
  const bool is_convolution = op.name.starts_with("conv") || op.name.starts_with("_convolution");
  return is_convolution && std::ranges::any_of(leaves_of(node.inputs), is_last) &&
         std::ranges::none_of(leaves_of(node.outputs), is_last);
}

bool states_layout(const ExportedNode& node, const aten::Operator& op) {
  const Argument* argument = node.input("memory_format");
  const auto* format = argument == nullptr ? nullptr : argument->as<std::string>();
  return format == nullptr ? op.name.starts_with("contiguous") : *format != "preserve_format";
}

// Tensors that surely share memory.
struct Views {
  bool is_layout_doubtful;
  Views* source;  // Those of which these are views in one layout, and a copy in the other. Else itself.
  const ExportedNode* seen_write;            // The last that these surely see.
  const ExportedNode* last_write = nullptr;  // Kept in the source, for all that come from it.
};

using ViewsList = std::vector<Views*>;  // Null for a tensor that is beyond doubt.

class Checker {
 public:
  explicit Checker(const Survey& survey) : survey_(survey) {}

  ViewsList run(const ExportedGraph& graph, const ViewsList& inputs) {
    Names names;
    assign(names, leaves_of(graph.inputs), inputs);
    for (const ExportedNode* node : survey_.of(graph).live_nodes) {
      const auto* op = std::get_if<aten::Operator>(&survey_.target_of(*node));
      if (op != nullptr) assign(names, leaves_of(node->outputs), run_operator(graph, *node, *op, names));
      for (const ExportedGraph* subgraph : subgraphs_of(*node))
        assign(names, leaves_of(node->outputs), run(*subgraph, read(names, operands_of(*node))));
    }
    return read(names, leaves_of(graph.outputs));
  }

 private:
  using Names = std::unordered_map<std::string_view, Views*>;

  static void assign(Names& names, const std::vector<const Argument*>& tensors, const ViewsList& views) {
    for (size_t i = 0; i < std::min(tensors.size(), views.size()); ++i) {
      const auto* reference = tensors[i]->as<Reference>();
      if (reference != nullptr && views[i] != nullptr) names[reference->name] = views[i];
    }
  }

  static ViewsList read(const Names& names, const std::vector<const Argument*>& tensors) {
    ViewsList list;
    for (const Argument* tensor : tensors) {
      const auto* reference = tensor == nullptr ? nullptr : tensor->as<Reference>();
      const auto found = reference == nullptr ? names.end() : names.find(reference->name);
      Views* views = list.emplace_back(found == names.end() ? nullptr : found->second);
      if (views != nullptr && views->seen_write != views->source->last_write)
        refuse(*views->source->last_write, "which tensors see this write", "reshaping it");
    }
    return list;
  }

  [[noreturn]] static void refuse(const ExportedNode& node, std::string_view effect, std::string_view step) {
    throw UserError(
        "{}: the file does not tell {}, since export may record other strides than eager's for what is "
        "computed "
        "from a channels-last convolution. Call .clone(memory_format=...) on the tensor before {}\n  at {}",
        operator_name(node), effect, step, source_line(node.stack_trace));
  }

  Views* create(bool is_layout_doubtful, Views* source = nullptr) {
    Views& views =
        all_views_.emplace_back(is_layout_doubtful, source, source == nullptr ? nullptr : source->last_write);
    if (source == nullptr) views.source = &views;
    return &views;
  }

  ViewsList run_operator(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op,
                         const Names& names) {
    if (op.name.starts_with("sym_size") || op.name.starts_with("sym_numel") ||
        op.name.starts_with("_assert_tensor_metadata"))
      return {};
    const auto is_doubtful = [](const Views* views) { return views != nullptr && views->is_layout_doubtful; };
    const bool inherits = std::ranges::any_of(read(names, leaves_of(node.inputs)), is_doubtful);
    Views* self = read(names, {op.parameters.empty() ? nullptr : argument_for(node, op, 0)})[0];
    const auto is_storage = [](const aten::Parameter& parameter) { return parameter.name == "storage"; };
    if (is_doubtful(self) && std::ranges::any_of(op.parameters, is_storage))
      refuse(node, "how its input lies in memory", "this");

    ViewsList written = read(names, written_by(node, op));
    for (Views* views : written) {
      if (views != nullptr) views->seen_write = views->source->last_write = &node;
    }
    if (!written.empty()) return written;

    const bool is_result_doubtful = (inherits || is_misrecorded(graph, node, op)) && !states_layout(node, op);
    ViewsList results;
    for (const Argument* result : leaves_of(node.outputs)) {
      if (is_doubtful(self) && may_copy(op.name) && depends_on_layout(graph, node, op, *result)) {
        results.push_back(create(is_result_doubtful, self->source));
      } else if (aliased_by(graph, node, op, results.size(), *result) != nullptr) {
        results.push_back(self);
      } else {
        results.push_back(is_result_doubtful ? create(true) : nullptr);
      }
    }
    return results;
  }

  // A conversion copies or not whatever the layout, unless it asks for one.
  static bool depends_on_layout(const ExportedGraph& graph, const ExportedNode& node,
                                const aten::Operator& op, const Argument& result) {
    const TensorMeta* from = graph.meta_of(*argument_for(node, op, 0));
    const TensorMeta* to = graph.meta_of(result);
    return from != nullptr && to != nullptr && from->dtype == to->dtype &&
           (states_layout(node, op) || example_layout(*from).sizes != example_layout(*to).sizes);
  }

  const Survey& survey_;
  std::deque<Views> all_views_;
};

}  // namespace

void check_convolution_layouts(const ExportedGraph& graph, const Survey& survey) {
  Checker(survey).run(graph, {});
}

}  // namespace ingot::pt2
