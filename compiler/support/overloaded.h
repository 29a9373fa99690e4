// One visitor made of several lambdas, for std::visit.
#pragma once

namespace ingot {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace ingot
