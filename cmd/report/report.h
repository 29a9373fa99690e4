// The page that `ingot bench --report` writes.
#pragma once

#include "cmd/caller.h"
#include "cmd/profile.h"

namespace ingot::cmd {

std::string report_page(const std::vector<std::string>& model_paths, const Caller& caller,
                        const std::vector<std::pair<const char*, double>>& latency_microseconds,
                        const Profile& profile);

}  // namespace ingot::cmd
