#include "compiler/targets/cpu/shared_bodies.h"

#include <algorithm>
#include <cmath>

#include "compiler/targets/cpu/routines.h"

namespace ingot::codegen::cpu {
namespace {

using fmt::format;

bool may_be_argument(Expr constant, int64_t smallest_integer) {
  if (is_float(constant.dtype())) return std::isfinite(constant.as_float().value_or(0));
  const int64_t value = constant.as_int().value_or(0);
  return constant.dtype() != DType::boolean && (value >= smallest_integer || value <= -smallest_integer);
}

std::string slot_text(Expr constant) {
  const DType carrier = is_float(constant.dtype()) ? DType::f64 : DType::i64;
  return format("{{.{} = {}}}", slot_member(carrier), literal_text(cast(constant, carrier)));
}

}  // namespace

std::string SharedBodies::print(Routine routine, const Fill& fill, std::set<std::string>& headers) const {
  constexpr int64_t longest_unrolled = 7;
  const bool is_generated = routine.step.as<step::Launch>() != nullptr;
  const int64_t smallest = is_generated && !lifts_every_constant_ ? longest_unrolled + 1 : 0;
  routine.spell_constant = [&](Expr constant, bool is_in_vector) {
    const bool is_lifted = (lifts_every_constant_ || !is_in_vector) && may_be_argument(constant, smallest);
    return is_lifted ? fill(constant) : literal_text(constant);
  };
  SourceText out;
  if (is_generated) {
    print_launch(routine, out);
  } else {
    headers.insert(print_library_call(routine, out));
  }
  return out.text();
}

int SharedBodies::add(const Routine& routine) {
  Exprs constants;
  const auto blank = [&](Expr constant) {
    constants.push_back(constant);
    return format("<{} {}>", register_type(constant.dtype()), constants.size());
  };
  std::set<std::string> headers;
  const std::string text = print(routine, blank, headers);
  const auto [known, is_new] = numbers_.try_emplace({text, constants.size()}, bodies_.size());
  if (is_new) bodies_.push_back({routine, {}});
  std::vector<Member>& members = bodies_[known->second].members;
  for (const Member& member : members) {
    if (same(member.constants, constants)) return member.place;
  }
  members.push_back({static_cast<int>(names_.size()), std::move(constants)});
  names_.push_back(format("{}_{}", routine.name, names_.size()));
  return members.back().place;
}

std::string SharedBodies::source_of(size_t body, std::set<std::string>& headers) const {
  const auto& [first, members] = bodies_[body];
  const size_t own_slots = first.first_text_slot() + first.texts.size();
  std::vector<Exprs> slots;  // Each further argument's value for each member.
  size_t blank = 0;
  const auto fill = [&](Expr constant) {
    Exprs values;
    for (const Member& member : members) values.push_back(member.constants.at(blank));
    ++blank;
    if (std::ranges::all_of(values, [&](Expr value) { return same(value, constant); }))
      return literal_text(constant);
    auto slot = std::ranges::find_if(slots, [&](const Exprs& known) { return same(known, values); });
    if (slot == slots.end()) slot = slots.insert(slot, values);
    return format("{}(arguments[{}].{})", register_type(constant.dtype()), own_slots + (slot - slots.begin()),
                  slot_member(constant.dtype()));
  };
  const std::string& name = names_[members[0].place];
  SourceText out;
  out.line("namespace {}{} {{\n\n{}\n}}\n", name, members.size() > 1 ? "_body" : "",
           print(first, fill, headers));
  for (size_t member = 0; member < members.size() && members.size() > 1; ++member) {
    std::vector<std::string> numbers;
    for (const Exprs& values : slots) numbers.push_back(slot_text(values[member]));
    out.line("namespace {} {{", names_[members[member].place]);
    out.open(routine_header);
    out.line("static constexpr rt::Slot numbers[] = {{{}}};", listed(numbers));
    out.line("return run_with<{}>({}_body::run, call, arguments, numbers, step);", own_slots, name);
    out.close("}\n}\n");
  }
  return out.text();
}

}  // namespace ingot::codegen::cpu
