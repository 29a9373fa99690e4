// Spreads the compiler's own work over the machine's cores.
#pragma once

#include <cstddef>
#include <functional>

namespace ingot {

// How many cores this process may use.
size_t available_cores();

// Calls `work` with each index below `count`, starting them in order. If calls throw, it throws what the
// one with the lowest index threw.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace ingot
