// The command line: its options and its exit statuses.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <cstdio>
#include <new>

#include "cmd/commands.h"
#include "cmd/log.h"
#include "cmd/paths.h"
#include "cmd/signature.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "runtime/include/ingot.hpp"

namespace ingot::cmd {
namespace {

enum ExitStatus : uint8_t {
  success = 0,
  bad_input = 1,
  bad_usage = 2,
  our_bug = 70,
  unsuitable_hardware = 77
};

struct Arguments {
  bool is_verbose = false;
  ModelArguments model;
  std::string library_path;
  CallArguments call;
  RunArguments run;
  BenchArguments bench;
  InspectArguments inspect;
};

// Lowers the case and supplies a missing `prefix`, so that "90" means "sm_90".
CLI::Validator spelled_with(const std::string& prefix) {
  const auto spell = [prefix](std::string& value) {
    value = CLI::detail::to_lower(value);
    if (!value.starts_with(prefix)) value = prefix + value;
    return std::string();
  };
  return {spell, ""};
}

CLI::Validator at_least(double least) {
  const auto check = [least](const std::string& text) {
    double value = 0;
    const bool is_valid = CLI::detail::lexical_cast(text, value) && value >= least && std::isfinite(value);
    return is_valid ? std::string() : fmt::format("{} is not a number of at least {}", text, least);
  };
  return {check, ""};
}

// Each use of the flag takes one value, so that a model's path may follow it.
CLI::Option* add_repeatable(CLI::App& command, const char* flag, std::vector<std::string>& values,
                            const char* form, const char* help) {
  return command.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

CLI::App& add_command(CLI::App& app, const char* name, const char* summary, const char* models,
                      Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, summary);
  CompileOptions& options = arguments.model.compile;
  command.add_option("model", arguments.model.paths, models)->required()->type_name("[NAME=]FILE");
  command
      .add_option("--device", options.target.device,
                  "Where the model runs; it need not be where it was exported")
      ->transform(CLI::IsMember({"cpu", "cuda"}, CLI::ignore_case))
      ->capture_default_str();
  add_repeatable(command, "--cuda-arch", options.target.cuda_architectures, "ARCH,...",
                 "GPU architectures to compile for")
      ->delimiter(',')
      ->transform(spelled_with("sm_"))
      ->capture_default_str();
  command.add_flag("--tf32", options.target.allows_tf32, "Let a GPU multiply float32 matrices in TF32");
  command
      .add_option_function<std::string>(
          "--quantise,--quantize",
          [&](const std::string& type) { options.quantised_bits = type == "int4" ? 4 : 8; },
          "Round the weights of linear layers and embeddings, by groups of 32. This changes the outputs")
      ->transform(CLI::IsMember({"int8", "int4"}, CLI::ignore_case));
  command.add_flag("--trust-unguarded", options.trusts_unguarded,
                   "Take dynamic sizes from a file of PyTorch before 2.9, which has no guards");
  add_repeatable(command, "--rename-state", options.state_renamings, "ENTRY:OLD=NEW",
                 "Entry points share the state that has one name; OLD may be a module's path");
  command.add_option("--emit-source", options.source_folder, "Keep the generated source and the IR here")
      ->type_name("DIR");
  command.add_flag_callback("--no-fuse", [&] { options.fuse = false; }, "Give each operator its own kernel");
  command.add_flag_callback(
      "--no-reuse", [&] { options.reuses_memory = false; },
      "Give each intermediate tensor its own allocation");
  command.add_option("--cost", options.target.costs, "Replace one of the machine's tuning thresholds")
      ->type_name("NAME=VALUE")
      ->delimiter('=')
      ->allow_extra_args(false);
  command.add_flag("-v,--verbose", arguments.is_verbose,
                   "Report each stage's time and each choice of a kernel");
  command.parse_complete_callback([&] {
    start_logging(arguments.is_verbose);
    if (arguments.is_verbose) options.explain = log_detail;
  });
  return command;
}

std::map<std::string, std::string> parse_metadata(const std::vector<std::string>& arguments) {
  std::map<std::string, std::string> metadata;
  for (const std::string& argument : arguments) {
    const auto refuse = [&](const char* why) {
      throw CLI::ValidationError("--metadata", fmt::format("'{}' {}", without_controls(argument), why));
    };
    const size_t equals = argument.find('=');
    if (equals == 0 || equals == std::string::npos) refuse("must have the form KEY=VALUE");
    if (!is_utf8(argument)) refuse("is not UTF-8");
    if (!metadata.emplace(argument.substr(0, equals), argument.substr(equals + 1)).second)
      refuse("repeats a key");
  }
  return metadata;
}

// Those that matter only to a library that is kept.
void add_library_options(CLI::App& command, CompileOptions& options) {
  const auto choose_weights = [&](const std::string& where) {
    options.has_external_weights = where == "external";
  };
  command
      .add_option_function<std::string>("--weights", choose_weights,
                                        "With external, the host gives the state dict at load")
      ->transform(CLI::IsMember({"embedded", "external"}, CLI::ignore_case))
      ->default_str("embedded");
  add_repeatable(command, "--custom-op", options.custom_operators, "LIB::OP,...",
                 "Operators that the host supplies at load")
      ->delimiter(',');
  command
      .add_option_function<std::vector<std::string>>(
          "--metadata", [&](const auto& arguments) { options.metadata = parse_metadata(arguments); },
          "Text of your own to keep in the signature; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  add_repeatable(command, "--cpu", options.target.cpu_levels, "LEVEL,...",
                 "CPU levels to compile for; the best is chosen at load")
      ->delimiter(',')
      ->transform(CLI::IsMember({"x86-64-v3", "x86-64-v4", "arm64"}, CLI::ignore_case))
      ->transform(
          CLI::Transformer({{"v3", "x86-64-v3"}, {"v4", "x86-64-v4"}, {"aarch64", "arm64"}}, CLI::ignore_case)
              .description(""))
      ->capture_default_str();
}

void add_call_options(CLI::App& command, CallArguments& call) {
  add_repeatable(command, "--input", call.inputs, "[NAME=]FILE",
                 "A .safetensors, .npy, .npz or .pt file, or a .pt2 file's samples; may be repeated");
  command
      .add_option("--weights-file", call.weights_path,
                  "External weights: a .safetensors or .pt state dict, or an index of shards")
      ->type_name("FILE");
  command.add_option("--entry", call.entry, "The entry point, if there are several")->type_name("NAME");
  command.add_option("--threads", call.threads, "By default, all the processors that the process may use")
      ->check(CLI::Range(1, 1024));
  command.add_option("--memory-limit", call.memory_limit, "Of a call's workspace and outputs, such as 2GiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
}

void warn_of_idle_options(const CLI::App& command, const ModelArguments& model) {
  const auto warn = [&](std::initializer_list<const char*> flags, const char* when) {
    for (const char* flag : flags) {
      const CLI::Option* option = command.get_option_no_throw(flag);
      if (option != nullptr && option->count() != 0)
        log_warning(fmt::format("{} has no effect {}", flag, when));
    }
  };
  if (command.get_name() != "compile" && is_library(model.paths)) {
    warn({"--device", "--cpu", "--cuda-arch", "--tf32", "--weights", "--custom-op", "--emit-source",
          "--no-fuse", "--no-reuse", "--cost", "--quantise", "--trust-unguarded", "--rename-state",
          "--metadata"},
         "on a library that is compiled already");
  } else if (model.compile.target.device == "cuda") {
    warn({"--cpu"}, "with --device cuda");
  } else {
    warn({"--cuda-arch", "--tf32"}, "without --device cuda");
  }
}

void set_action(CLI::App& command, const ModelArguments& model, std::function<void()> action) {
  command.final_callback([&command, &model, action = std::move(action)] {
    warn_of_idle_options(command, model);
    action();
  });
}

constexpr const char* library_or_archives = "A compiled library, or .pt2 or .onnx files";

void add_compile(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(
      app, "compile", "Compile .pt2 or .onnx files into one shared library",
      "What torch.export.save wrote, or an ONNX model; each file becomes an entry point", arguments);
  command.add_option("-o,--output", arguments.library_path, "The library to write")
      ->required()
      ->type_name("FILE");
  add_library_options(command, arguments.model.compile);
  set_action(command, arguments.model, [&] { compile(arguments.model, arguments.library_path); });
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "inspect", "Show a model's signature, guards and kernels, running none of it",
                  library_or_archives, arguments);
  add_library_options(command, arguments.model.compile);
  command.add_flag("--json", arguments.inspect.json, "Print the signature as JSON");
  command.add_flag("--verify", arguments.inspect.verifies, "Fail if a library's weights or code are damaged");
  set_action(command, arguments.model, [&] { inspect(arguments.model, arguments.inspect); });
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, "run", "Run a model once, and save or check its outputs",
                                  library_or_archives, arguments);
  RunArguments& options = arguments.run;
  add_call_options(command, arguments.call);
  add_repeatable(command, "--output", options.outputs, "[NAME=]FILE",
                 "A .safetensors or .npz file for all outputs, or a .npy file for one; may be repeated");
  add_repeatable(command, "--expect", options.expected, "[NAME=]FILE",
                 "Fail unless the outputs match; may be repeated");
  command
      .add_option("--dump", options.dump_path,
                  "Write every intermediate tensor of a .pt2 or .onnx file, as .safetensors or .npz")
      ->type_name("FILE");
  command.add_option("--rtol", options.relative_tolerance, "Relative tolerance of --expect")
      ->check(at_least(0))
      ->capture_default_str();
  command.add_option("--atol", options.absolute_tolerance, "Absolute tolerance of --expect")
      ->check(at_least(0))
      ->capture_default_str();
  set_action(command, arguments.model, [&] { run(arguments.model, arguments.call, options); });
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, "bench", "Measure a model's latency", library_or_archives, arguments);
  BenchArguments& options = arguments.bench;
  add_call_options(command, arguments.call);
  add_repeatable(command, "--dim", options.dimensions, "NAME=SIZE",
                 "The size of a dynamic dimension, such as input_ids.0=8")
      ->delimiter(',')
      ->excludes("--input");
  command.add_option("--seconds", options.seconds, "How long to measure")
      ->check(at_least(0))
      ->capture_default_str();
  command.add_option("--runs", options.runs, "Measure this many calls instead")
      ->check(at_least(1))
      ->excludes("--seconds");
  command.add_flag("--profile", options.profile, "Show the time of each kernel, source line and step");
  command.add_option("--report", options.report_path, "Write a page to explore the profile in")
      ->type_name("FILE");
  command.add_option("--trace", options.trace_path, "Write one call as a Chrome trace")->type_name("FILE");
  command.add_flag("--json", options.json, "Print the results as JSON");
  set_action(command, arguments.model, [&] { bench(arguments.model, arguments.call, options); });
}

int parse_and_run(int count, char** words) {
  Arguments arguments;
  arguments.model.compile.warn = log_warning;
  arguments.model.compile.begin_stage = show_progress;

  CLI::App app("Compiles torch.export and ONNX files into self-contained shared libraries.", "ingot");
  app.ignore_case();
  app.option_defaults()->ignore_case();
  app.set_version_flag("--version", "ingot " INGOT_VERSION);
  app.require_subcommand(0, 1);
  add_compile(app, arguments);
  add_inspect(app, arguments);
  add_run(app, arguments);
  add_bench(app, arguments);
  CLI::App& listing = *app.add_subcommand("ops", "List the supported operators");
  const CLI::Option* of_onnx = listing.add_flag("--onnx")->description("Those of ONNX instead of PyTorch");
  listing.final_callback([of_onnx] { ops(of_onnx->count() > 0); });
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_usage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return bad_usage;
  }
  if (fflush(stdout) != 0) throw UserError("cannot write the results: {}", strerror(errno));
  return success;
}

int fail(ExitStatus status, const std::string& message) {
  fflush(stdout);
  log_error(message);
  return status;
}

}  // namespace
}  // namespace ingot::cmd

int main(int count, char** words) {
  using namespace ingot::cmd;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then reported like a full disk.
  try {
    return parse_and_run(count, words);
  } catch (const ingot::UserError& error) {
    return fail(bad_input, error.what());
  } catch (const ingot::host::Error& error) {
    return fail(error.status() == INGOT_UNSUITABLE_HARDWARE ? unsuitable_hardware : bad_input, error.what());
  } catch (const std::bad_alloc&) {
    return fail(bad_input, "out of memory");
  } catch (const std::exception& error) {
    if (ferror(stdout) != 0)
      return fail(bad_input, fmt::format("cannot write the results: {}", strerror(errno)));
    return fail(our_bug, fmt::format("this is a bug in ingot; please report it: {}", error.what()));
  } catch (...) {
    return fail(our_bug, "this is a bug in ingot; please report it");
  }
}
