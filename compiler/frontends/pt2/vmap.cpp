// Inside a level the graph computes one row, with the shapes that the file records.
#include "compiler/frontends/pt2/vmap.h"

#include "compiler/support/error.h"

namespace ingot::pt2 {

std::optional<VmapStep> vmap_step(std::string_view target) {
  constexpr std::string_view prefix = "torch._functorch.predispatch.";
  if (!target.starts_with(prefix)) return std::nullopt;
  target.remove_prefix(prefix.size());
  if (target == "lazy_load_decompositions") return VmapStep::nothing;
  if (target == "_vmap_increment_nesting") return VmapStep::open;
  if (target == "_add_batch_dim") return VmapStep::take_row;
  if (target == "_remove_batch_dim") return VmapStep::gather_rows;
  if (target == "_vmap_decrement_nesting") return VmapStep::close;
  return std::nullopt;
}

VmapLevels::Level& VmapLevels::level_named(const aten::Call& call, std::string_view argument) {
  const int64_t number = call.integer(argument);
  if (number < 1 || number > std::ssize(levels_)) throw UserError("level {} is not open", number);
  return levels_[number - 1];
}

// The arguments have no names, and go by position here.
Slots VmapLevels::run(VmapStep step, const aten::Call& call, const TensorMeta* result) {
  if (step == VmapStep::open) {  // (size, randomness)
    levels_.push_back({Batch(call.builder(), call.size("0")), {}, call.builder().draw_count()});
  } else if (step == VmapStep::take_row) {  // (tensor, dim, level)
    Level& level = level_named(call, "2");
    const Tensor whole = call.tensor("0");
    if (whole.rank() == 0) throw UserError("a tensor of rank 0 has no rows");
    const int axis = call.axis("1", whole.rank());
    call.builder().require_equal(whole.size(axis), level.batch.size(), "the batched sizes");
    const Tensor row = pick(whole, axis, level.batch.position());
    return {level.rows.emplace_back(Alias(row, nullptr), row.id()).first};
  } else if (step == VmapStep::gather_rows) {  // (tensor, level, size, dim)
    const Tensor rows = level_named(call, "1").batch.all_rows(call.tensor("0"));
    return {Alias(move_axis(rows, 0, call.axis("3", rows.rank())), result)};
  } else if (step == VmapStep::close) {
    if (levels_.empty()) throw UserError("no level is open");
    for (const auto& [row, original] : levels_.back().rows) {
      if (row.read().id() != original)
        throw UserError("a function under vmap may not write to its arguments");
    }
    if (call.builder().draw_count() != levels_.back().earlier_draws)
      throw UserError("drawing random numbers under vmap is not supported");
    levels_.back().batch.check_all_rows();
    levels_.pop_back();
  }
  return {};
}

}  // namespace ingot::pt2
