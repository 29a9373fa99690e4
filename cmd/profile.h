// Where a call's time goes, step by step.
#pragma once

#include <string>
#include <vector>

#include "cmd/signature.h"
#include "runtime/include/ingot.h"

namespace ingot::cmd {

class Profile {
 public:
  struct Total {
    double runs = 0, nanoseconds = 0, flops = 0, bytes = 0;

    void add(const Total& other);
    double per_nanosecond(double amount) const { return nanoseconds > 0 ? amount / nanoseconds : 0; }
  };

  explicit Profile(const Entry& entry) : steps_(entry.steps), totals_(entry.steps.size()) {}

  void add_call(const std::vector<IngotStepRecord>& records);
  Total per_call(size_t step) const;

  std::string tables() const;        // Of steps, kernels and source lines, each with the slowest first.
  std::string json_members() const;  // The same, with the steps in the program's order.
  std::string chrome_trace() const;  // Of the last call.

 private:
  struct Row {
    std::string name, source;
    Total total;
  };
  std::vector<Row> step_rows() const;
  std::vector<Row> rows_by(std::string Row::* key) const;
  static std::string table(std::vector<Row> rows, const char* name_heading, const char* source_heading);
  static std::string json(const std::vector<Row>& rows, bool has_name, bool has_source);

  std::vector<StepInfo> steps_;
  std::vector<Total> totals_;
  std::vector<IngotStepRecord> last_call_;
  double calls_ = 0;
};

}  // namespace ingot::cmd
