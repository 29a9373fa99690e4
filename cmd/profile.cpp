#include "cmd/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace ingot::cmd {

void Profile::Total::add(const Total& other) {
  runs += other.runs;
  nanoseconds += other.nanoseconds;
  flops += other.flops;
  bytes += other.bytes;
}

void Profile::add_call(const std::vector<IngotStepRecord>& records) {
  for (const IngotStepRecord& record : records)
    totals_.at(record.step)
        .add({1, static_cast<double>(record.end_ns - record.begin_ns), record.flops, record.bytes});
  last_call_ = records;
  calls_ += 1;
}

Profile::Total Profile::per_call(size_t step) const {
  const Total& total = totals_.at(step);
  return {total.runs / calls_, total.nanoseconds / calls_, total.flops / calls_, total.bytes / calls_};
}

std::vector<Profile::Row> Profile::step_rows() const {
  std::vector<Row> rows;
  for (const StepInfo& step : steps_) rows.push_back({step.name, step.source, per_call(rows.size())});
  return rows;
}

std::vector<Profile::Row> Profile::rows_by(std::string Row::* key) const {
  std::map<std::string, Total> totals;
  for (const Row& row : step_rows()) {
    if (row.total.runs > 0) totals[row.*key].add(row.total);
  }
  std::vector<Row> rows;
  for (const auto& [text, total] : totals) rows.emplace_back(Row{.total = total}).*key = text;
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return -row.total.nanoseconds; });
  return rows;
}

// A column without a heading is left out.
std::string Profile::table(std::vector<Row> rows, const char* name_heading, const char* source_heading) {
  std::erase_if(rows, [](const Row& row) { return row.total.runs == 0; });
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return -row.total.nanoseconds; });
  Total all;
  size_t width = std::string_view(name_heading).size();
  for (const Row& row : rows) {
    all.add(row.total);
    width = std::max(width, row.name.size());
  }
  const auto labels = [&](const std::string& name, const std::string& source) {
    return source.empty() || width == 0 ? name + source : fmt::format("{:{}}  {}", name, width, source);
  };
  std::string text = fmt::format("{:>10} {:>6} {:>6} {:>8} {:>7}  {}\n", "us/call", "share", "runs",
                                 "GFLOP/s", "GB/s", labels(name_heading, source_heading));
  rows.push_back({"total", "", all});
  for (const auto& [name, source, total] : rows) {
    text += fmt::format("{:10.2f} {:5.1f}% {:6.4g} {:8.1f} {:7.1f}  {}\n", total.nanoseconds / 1e3,
                        100 * total.nanoseconds / std::max(all.nanoseconds, 1.0), total.runs,
                        total.per_nanosecond(total.flops), total.per_nanosecond(total.bytes),
                        name.empty() && source.empty() ? "(no line)" : labels(name, source));
  }
  return text;
}

// The totals come last, where a terminal leaves them in view.
std::string Profile::tables() const {
  return fmt::format("{}\n{}\n{}", table(step_rows(), "step", "source"),
                     table(rows_by(&Row::name), "kernel", ""),
                     table(rows_by(&Row::source), "", "source line"));
}

std::string Profile::json(const std::vector<Row>& rows, bool has_name, bool has_source) {
  std::vector<std::string> objects;
  for (const auto& [name, source, total] : rows) {
    objects.push_back(fmt::format(R"({{{}{}"runs_per_call":{},"us_per_call":{:.3f},)"
                                  R"("gflops_per_second":{:.3f},"gigabytes_per_second":{:.3f}}})",
                                  has_name ? R"("name":)" + json_string(name) + "," : "",
                                  has_source ? R"("source":)" + json_string(source) + "," : "", total.runs,
                                  total.nanoseconds / 1e3, total.per_nanosecond(total.flops),
                                  total.per_nanosecond(total.bytes)));
  }
  return fmt::format("[{}]", fmt::join(objects, ","));
}

std::string Profile::json_members() const {
  return fmt::format(R"("steps":{},"kernels":{},"lines":{})", json(step_rows(), true, true),
                     json(rows_by(&Row::name), true, false), json(rows_by(&Row::source), false, true));
}

std::string Profile::chrome_trace() const {
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; };
  std::vector<std::string> events;
  for (const IngotStepRecord& record : last_call_) {
    const StepInfo& step = steps_.at(record.step);
    events.push_back(fmt::format(
        R"({{"name":{},"ph":"X","pid":0,"tid":0,"ts":{},"dur":{},)"
        R"("args":{{"source":{},"flops":{},"bytes":{}}}}})",
        json_string(step.name), microseconds(record.begin_ns - last_call_.front().begin_ns),
        microseconds(record.end_ns - record.begin_ns), json_string(step.source), record.flops, record.bytes));
  }
  return fmt::format("{{\"traceEvents\":[\n{}\n]}}\n", fmt::join(events, ",\n"));
}

}  // namespace ingot::cmd
