// Requirements that both the builder and the operators state.
#include "compiler/graph/requirements.h"

#include "compiler/support/error.h"

namespace ingot {

void require_same_type(Tensor a, Tensor b) {
  if (a.dtype() != b.dtype()) {
    throw UserError("the operands must have one type, but are {} and {}", name_of(a.dtype()),
                    name_of(b.dtype()));
  }
}

Message with_symbols(std::string text, Expr condition) {
  Message message{std::move(text)};
  for (const Expr each : collect(condition, Op::symbol)) {
    message.text += (message.values.empty() ? ", but " : " and ") + each.name() + " is {}";
    message.values.push_back(each);
  }
  return message;
}

}  // namespace ingot
