// Entry points share the state that has one name in the library. This settles those names.
#pragma once

#include "compiler/driver/driver.h"
#include "compiler/frontends/pt2/importer.h"

namespace ingot {

struct StateNames {
  std::vector<pt2::ImportOptions> by_source;  // `common`, with the names.
  std::set<std::string> stated;               // Those that the user chose.
};

// Refuses names that nearly match, unless they are stated.
StateNames name_state(const std::vector<Source>& sources, const std::vector<std::string>& renamings,
                      const pt2::ImportOptions& common);

}  // namespace ingot
