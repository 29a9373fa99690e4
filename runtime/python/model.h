// The extension's types, and a model's states.
#pragma once

#include <memory>

#include "runtime/python/turn.h"
#include "runtime/python/workplaces.h"

namespace ingot::python {

struct State {
  State(std::shared_ptr<Model> owner, const host::Context& context)
      : model(std::move(owner)), state(context.create_state()) {}

  std::shared_ptr<Model> model;
  host::State state;
  Turn turn;
};

Object create_model_type();
Object create_state_type();
Object create_entry_type();

}  // namespace ingot::python
