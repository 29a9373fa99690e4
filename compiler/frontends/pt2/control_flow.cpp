// Higher-order operators: branches, loops and regions.
#include <algorithm>

#include "compiler/frontends/pt2/interpreter.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

template <class T>
std::vector<T> part(const std::vector<T>& list, size_t first, size_t count) {
  if (first > list.size() || count > list.size() - first) throw UserError("its subgraph has too few results");
  const auto start = list.begin() + static_cast<ptrdiff_t>(first);
  return {start, start + static_cast<ptrdiff_t>(count)};
}

template <class T>
std::vector<T> tail(const std::vector<T>& list, size_t first) {
  return part(list, first, list.size() - first);
}

template <class T>
std::vector<T> concatenated(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class ControlFlow {
 public:
  ControlFlow(const ExportedNode& node, const Interpreter& outer)
      : node_(node), outer_(outer), builder_(outer.builder()), subgraphs_(subgraphs_of(node)) {
    for (const Argument* operand : operands_of(node)) operands_.push_back(outer.slot_of(*operand));
    for (const ExportedGraph* graph : subgraphs_) {
      for (const size_t input : outer.survey().of(*graph).written_inputs) note_written(input);
    }
  }

  Slots region() const { return outer_.run_subgraph(subgraph(0), operands_); }

  // (device, dtype, enabled, cache, body, operands...)
  Slots autocast() const { return outer_.run_subgraph(subgraph(0), operands_, option(2).is_true()); }

  // (predicate, then, else, operands)
  Slots cond() const {
    const Tensors before = written();
    Slots kinds;
    const auto branch = [&](size_t which) {
      return [&, which] {
        set_written(before);
        kinds = outer_.run_subgraph(subgraph(which), operands_);
        return pack(kinds);
      };
    };
    const Tensors results = builder_.cond(truth(outer_.slot_of(input(0))), branch(0), branch(1));
    return unpack(results, kinds, outer_.graph(), leaves_of(node_.outputs));
  }

  // (test, body, carried, extra)
  Slots while_loop() const {
    const Slots initial = part(operands_, 0, list_size(0));
    const auto run = [&](const ExportedGraph& graph, const Tensors& carried) {
      const Slots own = unpack(carried, initial, graph, leaves_of(graph.inputs));
      return outer_.run_subgraph(graph, concatenated(own, tail(operands_, initial.size())));
    };
    const auto test = [&](Expr /*turn*/, const Tensors& carried) {
      if (!outer_.survey().of(subgraph(0)).written_inputs.empty())
        throw UserError("its test writes to an operand");
      return truth(part(run(subgraph(0), carried), 0, 1)[0]);
    };
    const auto body = [&](Expr /*turn*/, const Tensors& carried) { return pack(run(subgraph(1), carried)); };
    return unpack(builder_.loop(pack(initial), test, body), initial, outer_.graph(),
                  leaves_of(node_.outputs));
  }

  // (body, init, xs, extra); PyTorch 2.6 has (dim, reverse) before `extra`.
  Slots scan() const {
    const bool has_options = input(3).as<Expr>() != nullptr;
    if (has_options && !option(3).is(0))
      throw UserError("export it with PyTorch 2.7 or later, or scan along dim 0");
    return iterate(list_size(0), list_size(1), has_options && option(4).is_true());
  }

  // (body, xs, extra)
  Slots map() const { return iterate(0, list_size(0), false); }

  // (combine, xs, extra): each result is the previous one combined with the next row.
  Slots associative_scan() const {
    const size_t count = list_size(0);
    const Slots sequences = part(operands_, 0, count);
    const Expr length = length_of(sequences);
    const Slots results = count_up(1, length, sequences, [&](Expr step, const Slots& so_far) {
      const Slots pair = concatenated(rows(so_far, step - 1), rows(sequences, step));
      store_rows(so_far, step, outer_.run_subgraph(subgraph(0), concatenated(pair, tail(operands_, count))));
      return so_far;
    });
    return as_results(results);
  }

 private:
  const Argument& input(size_t position) const {
    if (position >= node_.inputs.size()) throw UserError("it has too few arguments");
    return node_.inputs[position];
  }

  Expr option(size_t position) const {
    if (const Expr* value = input(position).as<Expr>()) return *value;
    throw UserError("argument {} must be a constant", position);
  }

  const ExportedGraph& subgraph(size_t position) const {
    if (position >= subgraphs_.size()) throw UserError("it lacks a subgraph");
    return *subgraphs_[position];
  }

  // Of the lists that follow the subgraphs.
  size_t list_size(size_t position) const { return leaves_of(input(subgraphs_.size() + position)).size(); }

  // Storages that a subgraph writes to go in and out of it beside its own values.

  void note_written(size_t operand) {
    const Alias* alias = operand < operands_.size() ? std::get_if<Alias>(&operands_[operand]) : nullptr;
    if (alias != nullptr && std::ranges::count(written_, &alias->storage()) == 0)
      written_.push_back(&alias->storage());
  }

  Tensors written() const {
    Tensors bases;
    for (const Storage* storage : written_) bases.push_back(storage->base);
    return bases;
  }

  void set_written(const Tensors& bases) const {
    for (size_t i = 0; i < written_.size(); ++i) written_[i]->base = bases[i];
  }

  // The tensors that carry `slots` across the edge of a block. A number travels as a rank-0 tensor.
  Tensors pack(const Slots& slots) const {
    Tensors packed = written();
    for (const Slot& slot : slots) {
      if (const auto* alias = std::get_if<Alias>(&slot)) packed.push_back(alias->read());
      if (const auto* number = std::get_if<Expr>(&slot)) packed.push_back(full(builder_, {}, *number));
    }
    return packed;
  }

  // The reverse, giving slots like `kinds`. They are known as `names` in `graph`.
  Slots unpack(const Tensors& packed, const Slots& kinds, const ExportedGraph& graph,
               const std::vector<const Argument*>& names) const {
    set_written(packed);
    size_t next = written_.size();
    Slots slots(kinds.size());
    for (size_t i = 0; i < kinds.size(); ++i) {
      if (std::holds_alternative<Expr>(kinds[i])) {
        slots[i] = builder_.item(packed[next++], fmt::format("{}.{}", builder_.origin()->node, i));
      } else if (std::holds_alternative<Alias>(kinds[i])) {
        slots[i] = Alias(packed[next++], i < names.size() ? graph.meta_of(*names[i]) : nullptr);
      }
    }
    return slots;
  }

  Slots as_results(const Slots& slots) const {
    return unpack(pack(slots), slots, outer_.graph(), leaves_of(node_.outputs));
  }

  Expr truth(const Slot& slot) const {
    if (const auto* number = std::get_if<Expr>(&slot)) return cast(*number, DType::boolean);
    return builder_.item(cast(alias_in(slot).read(), DType::boolean), "predicate");
  }

  static const Alias& alias_in(const Slot& slot) {
    if (const auto* alias = std::get_if<Alias>(&slot)) return *alias;
    throw UserError("a tensor is expected");
  }

  // Loops over the rows of tensors.

  Expr length_of(const Slots& sequences) const {
    Expr length;
    for (const Slot& slot : sequences) {
      const Tensor sequence = alias_in(slot).read();
      if (sequence.rank() == 0) throw UserError("it cannot iterate over a tensor of rank 0");
      length = length.is_null() ? sequence.size(0)
                                : builder_.require_equal(length, sequence.size(0), "the sequences' lengths");
    }
    if (length.is_null()) throw UserError("it has nothing to iterate over");
    return length;
  }

  static Slots rows(const Slots& sequences, Expr position) {
    Slots picked;
    for (const Slot& slot : sequences)
      picked.emplace_back(alias_in(slot).view(pick(alias_in(slot).read(), 0, position)));
    return picked;
  }

  static void store_rows(const Slots& sequences, Expr position, const Slots& values) {
    if (sequences.size() != values.size()) throw UserError("its subgraph has the wrong number of results");
    const Slots targets = rows(sequences, position);
    for (size_t i = 0; i < targets.size(); ++i) alias_in(targets[i]).write(alias_in(values[i]).read());
  }

  Slots count_up(Expr first, Expr end, const Slots& initial,
                 const std::function<Slots(Expr, const Slots&)>& step) const {
    const auto enter = [&](const Tensors& carried) { return unpack(carried, initial, outer_.graph(), {}); };
    const auto test = [&](Expr turn, const Tensors&) { return first + turn < end; };
    const auto body = [&](Expr turn, const Tensors& carried) {
      return pack(step(first + turn, enter(carried)));
    };
    return enter(builder_.loop(pack(initial), test, body));
  }

  // Somewhere to put the rows of each result after the first `carry_count`.
  Slots empty_results(size_t carry_count, Expr length) const {
    Slots results;
    for (const Argument* output : tail(leaves_of(node_.outputs), carry_count)) {
      const TensorMeta* meta = outer_.graph().meta_of(*output);
      if (meta == nullptr || meta->sizes.empty()) throw UserError("its results must be tensors of rows");
      Shape shape{length};
      for (const Recorded& size : tail(meta->sizes, 1)) shape.push_back(outer_.symbols().evaluate(size));
      if (std::ranges::any_of(shape, &Expr::is_null))
        throw UserError("the sizes of its rows depend on their data");
      results.emplace_back(Alias(full(builder_, shape, integer(0, meta->real_dtype())), meta));
    }
    return results;
  }

  Slots iterate(size_t carry_count, size_t sequence_count, bool is_reversed) const {
    const Slots sequences = part(operands_, carry_count, sequence_count);
    const Slots extra = tail(operands_, carry_count + sequence_count);
    const Expr length = length_of(sequences);
    const Slots initial = concatenated(part(operands_, 0, carry_count), empty_results(carry_count, length));
    return as_results(count_up(0, length, initial, [&](Expr step, const Slots& carried) {
      const Expr position = is_reversed ? length - 1 - step : step;
      const Slots inputs =
          concatenated(concatenated(part(carried, 0, carry_count), rows(sequences, position)), extra);
      const Slots results = outer_.run_subgraph(subgraph(0), inputs);
      store_rows(tail(carried, carry_count), position, tail(results, carry_count));
      return concatenated(part(results, 0, carry_count), tail(carried, carry_count));
    }));
  }

  const ExportedNode& node_;
  const Interpreter& outer_;
  Builder& builder_;
  std::vector<const ExportedGraph*> subgraphs_;
  Slots operands_;
  std::vector<Storage*> written_;
};

}  // namespace

Slots run_control(Control control, const ExportedNode& node, const Interpreter& outer) {
  const ControlFlow flow(node, outer);
  switch (control) {
    case Control::cond: return flow.cond();
    case Control::while_loop: return flow.while_loop();
    case Control::scan: return flow.scan();
    case Control::associative_scan: return flow.associative_scan();
    case Control::map: return flow.map();
    case Control::region: return flow.region();
    case Control::autocast: return flow.autocast();
  }
  INGOT_UNREACHABLE();
}

}  // namespace ingot::pt2
