// What the scheduler and the runtime must agree on for chains of convolutions.
#pragma once

namespace ingot {

constexpr int most_links = 8;

}  // namespace ingot
