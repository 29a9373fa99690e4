// ingot compile
#include "cmd/commands.h"
#include "cmd/log.h"
#include "cmd/paths.h"
#include "cmd/quantisation_report.h"

namespace ingot::cmd {

void compile(const ModelArguments& model, const std::string& output_path) {
  check_written_paths({output_path}, {model.paths});
  compile_to_file(sources_of(model.paths), model.compile, output_path);
  show_progress("done");
  clear_progress();
  if (model.compile.quantised_bits != 0) report_quantisation(model, output_path);
}

}  // namespace ingot::cmd
