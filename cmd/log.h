// Everything that is not a result. It goes to stderr.
#pragma once

#include <string>

namespace ingot::cmd {

void start_logging(bool is_verbose);
void log_detail(const std::string& message);  // Only with --verbose.
void log_error(const std::string& message);
void log_warning(const std::string& message);

// A line that the next one replaces, on a terminal. With --verbose, a line that stays and has the time.
void show_progress(const std::string& stage);
void clear_progress();

}  // namespace ingot::cmd
