// Calls one entry point of a library, or of archives compiled on the spot, with tensors from host memory.
#pragma once

#include <optional>
#include <vector>

#include "cmd/commands.h"
#include "cmd/tensors/buffer.h"
#include "cmd/tensors/tensors.h"
#include "runtime/include/ingot.hpp"

namespace ingot::cmd {

class Caller {
 public:
  Caller(const ModelArguments& model, const CallArguments& call);

  const Entry& entry() const { return signature_.entries[call_.entry]; }
  std::string target() const { return context_.api().model_target(context_.model().get()); }
  int threads() const { return context_.api().model_threads(context_.model().get()); }
  bool is_on_gpu() const { return is_on_gpu_; }
  bool has_state() const { return !signature_.state.empty(); }

  // The .pt2 file that the entry point comes from, unless a library was given.
  const std::optional<std::string>& archive() const { return archive_; }

  // All inputs, from [NAME=]FILE arguments.
  std::vector<DenseTensor> read_inputs(const std::vector<std::string>& arguments) const;
  void set_inputs(std::vector<DenseTensor> tensors);
  const std::vector<DenseTensor>& inputs() const { return input_tensors_; }

  // Returns once the work is done. A repeated call allocates nothing.
  void call(std::vector<IngotStepRecord>* steps = nullptr);
  void reset_state();
  std::vector<NamedTensor> outputs() const;

 private:
  struct Output {
    Buffer buffer;
    std::vector<int64_t> sizes;
    size_t bytes = 0;
  };
  static void* allocate_output(void* outputs, int32_t index, const IngotTensor* description, size_t bytes);

  host::Context context_;
  host::State state_;
  Signature signature_;
  bool is_on_gpu_;
  std::optional<std::string> archive_;
  IngotCall call_{.size = sizeof(IngotCall)};
  std::vector<DenseTensor> input_tensors_;
  std::vector<Buffer> input_buffers_;
  std::vector<IngotTensor> inputs_;
  std::vector<Output> outputs_;
};

}  // namespace ingot::cmd
