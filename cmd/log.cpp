#include "cmd/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/ansicolor_sink.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <memory>

#include "compiler/support/text.h"

namespace ingot::cmd {
namespace {

const auto start_time = std::chrono::steady_clock::now();
bool is_progress_shown = false;

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger created("ingot", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_mt>());
    created.set_pattern("%n: %^%l%$: %v");
    created.set_level(spdlog::level::warn);
    return created;
  }();
  return instance;
}

// Messages quote paths, and names from files.
void write(spdlog::level::level_enum level, const std::string& message) {
  clear_progress();
  logger().log(level, spdlog::string_view_t(lines_without_controls(message)));
}

}  // namespace

void start_logging(bool is_verbose) {
  if (is_verbose) logger().set_level(spdlog::level::info);
}

void log_detail(const std::string& message) { write(spdlog::level::info, message); }
void log_error(const std::string& message) { write(spdlog::level::err, message); }
void log_warning(const std::string& message) { write(spdlog::level::warn, message); }

void show_progress(const std::string& stage) {
  if (logger().should_log(spdlog::level::info)) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time;
    write(spdlog::level::info, fmt::format("{:6.3f} s  {}", elapsed.count(), stage));
  } else if (isatty(STDERR_FILENO) != 0) {
    fmt::print(stderr, "\r\033[K{}...", without_controls(stage));
    is_progress_shown = true;
  }
}

void clear_progress() {
  if (is_progress_shown) fmt::print(stderr, "\r\033[K");
  is_progress_shown = false;
}

}  // namespace ingot::cmd
