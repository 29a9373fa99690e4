#include "cmd/profile.h"

#include <fmt/format.h>

#include <algorithm>

namespace ingot::cmd {

void Profile::add_call(const std::vector<IngotStepRecord>& records) {
  for (const IngotStepRecord& record : records) {
    Total& total = totals_.at(record.step);
    total.runs += 1;
    total.nanoseconds += static_cast<double>(record.end_ns - record.begin_ns);
    total.flops += record.flops;
    total.bytes += record.bytes;
  }
  last_call_ = records;
  calls_ += 1;
}

std::string Profile::table() const {
  std::vector<size_t> order;
  double nanoseconds = 0;
  size_t width = 4;
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (totals_[step].runs > 0) order.push_back(step);
    nanoseconds += totals_[step].nanoseconds;
    width = std::max(width, steps_[step].text.size());
  }
  std::ranges::sort(order, {}, [&](size_t step) {
    return std::pair(-static_cast<double>(totals_[step].nanoseconds), step);
  });
  std::string text = fmt::format("{:>10} {:>6} {:>8} {:>7}  {:{}}  source\n", "us/call", "share", "GFLOP/s",
                                 "GB/s", "step", width);
  for (const size_t step : order) {
    const Total& total = totals_[step];
    text +=
        fmt::format("{:10.2f} {:5.1f}% {:8.1f} {:7.1f}  {:{}}  {}\n", total.nanoseconds / calls_ / 1e3,
                    100 * total.nanoseconds / std::max(nanoseconds, 1.0), total.per_nanosecond(total.flops),
                    total.per_nanosecond(total.bytes), steps_[step].text, width, steps_[step].source);
  }
  return text;
}

std::string Profile::json() const {
  std::vector<std::string> rows;
  for (size_t step = 0; step < steps_.size(); ++step) {
    const Total& total = totals_[step];
    rows.push_back(fmt::format(R"({{"name":{},"source":{},"runs_per_call":{},"us_per_call":{:.3f},)"
                               R"("gflops_per_second":{:.3f},"gigabytes_per_second":{:.3f}}})",
                               json_string(steps_[step].text), json_string(steps_[step].source),
                               total.runs / calls_, total.nanoseconds / calls_ / 1e3,
                               total.per_nanosecond(total.flops), total.per_nanosecond(total.bytes)));
  }
  return fmt::format("[{}]", fmt::join(rows, ","));
}

std::string Profile::chrome_trace() const {
  const auto microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; };
  std::vector<std::string> events;
  for (const IngotStepRecord& record : last_call_) {
    const Sourced& step = steps_.at(record.step);
    events.push_back(fmt::format(
        R"({{"name":{},"ph":"X","pid":0,"tid":0,"ts":{},"dur":{},)"
        R"("args":{{"source":{},"flops":{},"bytes":{}}}}})",
        json_string(step.text), microseconds(record.begin_ns - last_call_.front().begin_ns),
        microseconds(record.end_ns - record.begin_ns), json_string(step.source), record.flops, record.bytes));
  }
  return fmt::format("{{\"traceEvents\":[\n{}\n]}}\n", fmt::join(events, ",\n"));
}

}  // namespace ingot::cmd
