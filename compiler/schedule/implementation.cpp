#include "compiler/schedule/implementation.h"

#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

std::string described(Tensor x) {
  std::string sizes;
  for (const Expr size : x.shape()) sizes += (sizes.empty() ? "" : ", ") + to_string(size);
  return fmt::format("{}[{}]", name_of(x.dtype()), sizes);
}

// "encoder.query/linear: matmul of float32[n, 64], float32[64, 64]"
std::string described(const Application& application) {
  const Origin& origin = *application.result().node().origin;
  std::string text = fmt::format("{}{}{}: {} of", origin.module, origin.module.empty() ? "" : "/",
                                 origin.node, application.composite().operation->name());
  for (size_t i = 0; i < application.composite().operands.size(); ++i)
    text += (i == 0 ? " " : ", ") + described(application.operand(i));
  return text;
}

class Selector {
 public:
  Selector(Implementations list, const Selection& selection,
           const std::function<void(const std::string&)>& explain)
      : list_(list), selection_(selection), explain_(explain) {}

  std::optional<Tensor> replace(Tensor x, bool is_open) {
    if (is_open) return (replaced_[x.id()] = lower(Application(x))).at(0);
    const auto* result = x.node().as<prim::Result>();
    if (result == nullptr || !replaced_.contains(result->composite)) return std::nullopt;
    return replaced_.at(result->composite).at(result->position);
  }

 private:
  Tensors lower(const Application& application) const {
    const Operation& operation = *application.composite().operation;
    std::string declined;
    const auto report = [&](std::string_view choice) {
      if (explain_) explain_(fmt::format("{}: {}{}", described(application), choice, declined));
    };
    for (const Implementation* candidate : list_) {
      if (candidate->operation() != operation.name()) continue;
      Lowered lowered = candidate->lower(application, selection_);
      if (auto* results = std::get_if<Tensors>(&lowered)) {
        report(candidate->name());
        return std::move(*results);
      }
      declined += fmt::format("; not {}, as {}", candidate->name(), std::get<Declined>(lowered).why);
    }
    Tensors results = operation.compose(application);
    if (results.empty())
      throw UserError("this device has no kernel for {}{}", described(application), declined);
    report("composed");
    return results;
  }

  Implementations list_;
  const Selection& selection_;
  const std::function<void(const std::string&)>& explain_;
  std::map<NodeId, Tensors> replaced_;
};

}  // namespace

Tensors Implementation::call(Builder& builder, prim::Composite node, const Shape& shape, DType type) const {
  node.implementation = this;
  return builder.composite(std::move(node), shape, type);
}

Tensors Implementation::call_unchanged(const Application& application) const {
  const Tensor result = application.result();
  return call(application.builder(), application.composite(), result.shape(), result.dtype());
}

Contract contract_of(const Node& node) {
  const auto* composite = node.as<prim::Composite>();
  return composite == nullptr ? Contract{} : composite->implementation->contract(node);
}

void select_kernels(Graph& graph, Implementations list, const Machines& machines,
                    const std::function<std::vector<bool>(const Graph&)>& find_exempt,
                    const std::function<void(const std::string&)>& explain) {
  // Each round lowers what the one before built: composed attention, say, is two products.
  for (;;) {
    const std::vector<bool> is_exempt =
        find_exempt ? find_exempt(graph) : std::vector<bool>(graph.nodes.size());
    const auto is_open = [&](NodeId id) {
      const auto* composite = graph[id].as<prim::Composite>();
      return composite != nullptr && composite->implementation == nullptr && !is_exempt[id];
    };
    const std::vector<NodeId> nodes = all_nodes(graph, graph.body);
    if (std::ranges::none_of(nodes, is_open)) return;
    const auto is_read = [&](Tensor first, int position) {
      return std::ranges::any_of(nodes, [&](NodeId id) {
        const auto* result = graph[id].as<prim::Result>();
        return result != nullptr && result->composite == first.id() && result->position == position;
      });
    };
    const std::vector<bool> is_static = find_static_nodes(graph);
    const NodeId last = *std::find_if(nodes.rbegin(), nodes.rend(),
                                      [&](NodeId id) { return graph[id].is<prim::Composite>(); });
    const Selection selection{machines,
                              [&](Tensor x) { return x.id() < std::ssize(is_static) && is_static[x.id()]; },
                              is_read, [&](Tensor x) { return x.id() == last; }};
    Selector selector(list, selection, explain);
    replace_nodes(graph, [&](Tensor x) { return selector.replace(x, is_open(x.id())); });
    remove_dead_code(graph);
  }
}

}  // namespace ingot
