// ingot bench
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "cmd/caller.h"
#include "cmd/paths.h"
#include "cmd/profile.h"
#include "cmd/report/report.h"
#include "cmd/tensors/made_up_inputs.h"
#include "compiler/support/files.h"

namespace ingot::cmd {
namespace {

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double time_call(Caller& caller, std::vector<IngotStepRecord>* steps) {
  if (steps != nullptr) steps->clear();
  const Clock::time_point start = Clock::now();
  caller.call(steps);
  return microseconds_since(start);
}

// A model with state may run out of room, as a decoder's cache does. It then starts again.
double time_call_or_restart(Caller& caller, std::vector<IngotStepRecord>* steps = nullptr) try {
  return time_call(caller, steps);
} catch (const host::Error&) {
  if (!caller.has_state()) throw;
  caller.reset_state();
  return time_call(caller, steps);
}

template <class Action>
void repeat(double seconds, int64_t runs, Action action) {
  const Clock::time_point start = Clock::now();
  int64_t done = 0;
  do {
    action();
    ++done;
  } while (runs != 0 ? done < runs : microseconds_since(start) < seconds * 1e6);
}

struct Latency {
  size_t runs;
  std::vector<std::pair<const char*, double>> microseconds;
};

Latency measure_latency(Caller& caller, const BenchArguments& arguments) {
  const double first = time_call(caller, nullptr);
  constexpr double warm_up_share = 0.1;
  repeat(arguments.seconds * warm_up_share, arguments.runs == 0 ? 0 : 1 + arguments.runs / 10,
         [&] { time_call_or_restart(caller); });
  std::vector<double> times;
  repeat(arguments.seconds, arguments.runs, [&] { times.push_back(time_call_or_restart(caller)); });
  std::ranges::sort(times);
  const auto percentile = [&](size_t percent) { return times[(times.size() * percent + 99) / 100 - 1]; };
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  return {times.size(),
          {{"min", times.front()},
           {"p50", percentile(50)},
           {"p90", percentile(90)},
           {"p99", percentile(99)},
           {"max", times.back()},
           {"mean", mean},
           {"first", first}}};
}

// Apart from the latency, since timing each step slows a call.
Profile measure_profile(Caller& caller, const BenchArguments& arguments) {
  Profile profile(caller.entry());
  std::vector<IngotStepRecord> steps;
  repeat(arguments.seconds, arguments.runs, [&] {
    time_call_or_restart(caller, &steps);
    profile.add_call(steps);
  });
  return profile;
}

std::vector<DenseTensor> choose_inputs(const Caller& caller, const CallArguments& call,
                                       const BenchArguments& arguments) {
  if (!call.inputs.empty()) return caller.read_inputs(call.inputs);
  std::optional<std::vector<DenseTensor>> samples;
  if (const auto& archive = caller.archive()) samples = pt2::sample_inputs(*archive);
  return make_up_inputs(caller.entry(), arguments.dimensions, samples.value_or(std::vector<DenseTensor>()));
}

void print_text(const Caller& caller, const Latency& latency, const std::optional<Profile>& profile) {
  fmt::print("{} on {}, threads: {}, runs: {}\n", caller.entry().name, caller.target(), caller.threads(),
             latency.runs);
  for (size_t index = 0; index < caller.inputs().size(); ++index) {
    fmt::print("{}: {}\n", caller.entry().inputs[index].name, type_and_shape(caller.inputs()[index]));
  }
  fmt::print("latency in us:");
  for (const auto& [name, value] : latency.microseconds) fmt::print("  {} {:.2f}", name, value);
  fmt::print("\n");
  if (profile) fmt::print("\n{}", profile->tables());
}

void print_json(const Caller& caller, const Latency& latency, const std::optional<Profile>& profile) {
  std::vector<std::string> inputs;
  for (const DenseTensor& input : caller.inputs()) {
    inputs.push_back(fmt::format(R"({{"name":{},"shape":[{}]}})",
                                 json_string(caller.entry().inputs[inputs.size()].name),
                                 fmt::join(input.sizes, ",")));
  }
  std::vector<std::string> times;
  for (const auto& [name, value] : latency.microseconds)
    times.push_back(fmt::format(R"("{}":{:.3f})", name, value));
  const std::string text = fmt::format(
      R"({{"entry":{},"target":"{}","threads":{},"runs":{},"inputs":[{}],"latency_us":{{{}}}{}}})",
      json_string(caller.entry().name), caller.target(), caller.threads(), latency.runs,
      fmt::join(inputs, ","), fmt::join(times, ","), profile ? "," + profile->json_members() : "");
  fmt::print("{}\n", indent_json(text));
}

}  // namespace

void bench(const ModelArguments& model, const CallArguments& call, const BenchArguments& arguments) {
  check_written_paths({arguments.trace_path, arguments.report_path},
                      {model.paths, call.inputs, {call.weights_path}});
  Caller caller(model, call);
  caller.set_inputs(choose_inputs(caller, call, arguments));
  const Latency latency = measure_latency(caller, arguments);
  std::optional<Profile> profile;
  if (arguments.profile || !arguments.trace_path.empty() || !arguments.report_path.empty()) {
    Profile measured = measure_profile(caller, arguments);
    if (!arguments.trace_path.empty()) write_file(arguments.trace_path, measured.chrome_trace());
    if (!arguments.report_path.empty())
      write_file(arguments.report_path, report_page(model.paths, caller, latency.microseconds, measured));
    if (arguments.profile) profile = std::move(measured);
  }
  (arguments.json ? print_json : print_text)(caller, latency, profile);
}

}  // namespace ingot::cmd
