// Where a call's time goes, step by step.
#pragma once

#include <string>
#include <vector>

#include "cmd/signature.h"
#include "runtime/include/ingot.h"

namespace ingot::cmd {

class Profile {
 public:
  explicit Profile(const Entry& entry) : steps_(entry.steps), totals_(entry.steps.size()) {}

  void add_call(const std::vector<IngotStepRecord>& records);

  std::string table() const;         // The slowest step first.
  std::string json() const;          // In the program's order.
  std::string chrome_trace() const;  // Of the last call.

 private:
  struct Total {
    double runs = 0, nanoseconds = 0, flops = 0, bytes = 0;
    double per_nanosecond(double amount) const { return nanoseconds > 0 ? amount / nanoseconds : 0; }
  };

  std::vector<Sourced> steps_;
  std::vector<Total> totals_;
  std::vector<IngotStepRecord> last_call_;
  double calls_ = 0;
};

}  // namespace ingot::cmd
