// How many threads a model takes, and how long they spin.
#include <doctest/doctest.h>

#include <filesystem>

#include "compiler/support/files.h"
#include "runtime/threads/patience.h"
#include "runtime/threads/processors.h"
#include "tests/unit/scratch.h"

namespace ingot::rt {
namespace {

TEST_CASE("the smallest cgroup quota counts, however its line is spelled") {
  const testing::Scratch root;
  const auto write = [&](const std::string& folder, const std::string& name, const char* text) {
    std::filesystem::create_directories(root / folder);
    write_file(root / (folder + "/" + name), text);
  };
  for (const auto& [folder, quota] :
       {std::pair("cpu/pod", "250000\n"), {"cpu/pod/box", "-1\n"}, {"cpuacct,cpu", "500000\n"}}) {
    write(folder, "cpu.cfs_quota_us", quota);
    write(folder, "cpu.cfs_period_us", "100000\n");
  }
  write("pod", "cpu.max", "700000 100000\n");
  write("pod/box", "cpu.max", "max 100000\n");
  const int unlimited = processors_paid_for("", (root / "").c_str());
  CHECK(unlimited > ProcessorSet::capacity);

  const struct {
    const char* groups;
    int processors;
  } cases[] = {
      {"5:cpuset:/other\n4:cpu,cpuacct:/pod/box\n", 3},
      {"4:cpuacct,cpu:/pod/box\n0::/\n", 3},
      {"4:cpuset,cpu,cpuacct:/pod", 3},
      {"4:cpu:/pod/box\n", 3},
      {"4:cpuacct,cpu:/not/mounted/here\n", 5},
      {"0::/pod/box\n", 7},
      {"5:cpuset:/pod\n4:cpuacct:/pod\n0::/\n", unlimited},
  };
  for (const auto& each : cases) {
    CAPTURE(each.groups);
    CHECK(processors_paid_for(each.groups, (root / ".").c_str()) == each.processors);
  }
}

TEST_CASE("workers spin only for as long as bridges a gap") {
  Patience patience;
  const auto make_calls = [&](i64 serial_step_ns, i64 pause_ns) {
    for (int call = 0; call < 8; ++call) {
      for (const i64 gap_ns : {i64{0}, serial_step_ns, i64{0}, pause_ns}) patience.note_gap(gap_ns);
    }
  };
  make_calls(1'000, 2'000'000);
  CHECK(patience.ns() == Patience::least_ns);
  make_calls(200'000, 2'000'000);
  CHECK(patience.ns() > 200'000);
  CHECK(patience.ns() < Patience::most_ns);
  patience.note_gap(900'000);  // One miss is enough to learn from.
  CHECK(patience.ns() == Patience::most_ns);
  make_calls(1'000, 10'000);
  CHECK(patience.ns() == Patience::most_ns);
}

}  // namespace
}  // namespace ingot::rt
