// The contexts that a model's calls take turns with.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/python/signals.h"
#include "runtime/python/tensors.h"

namespace ingot::python {

struct State;

// A context, with room for a call's arguments so that a call allocates only its results.
struct Workplace {
  Workplace(const host::Model& model, const IngotContextOptions& options);

  SignalWatch signals;
  host::Context context;
  std::vector<IngotTensor> inputs;
  std::vector<View> views;
  std::vector<IngotTensor> descriptions;
  std::vector<Result> results;
  const State* called_state = nullptr;  // That of the running call.
  uint64_t last_lease = 0;
  uint64_t workspace_bytes = 0;  // When its last lease ended.
  std::atomic<int32_t> is_cancelled = 0;
  bool is_lent = false;
};

// The GIL guards it.
struct Model {
  host::Model model;
  IngotContextOptions context_options;
  int cuda_device;  // -1 on the CPU.
  std::vector<std::unique_ptr<Workplace>> workplaces = {};
  uint64_t lease_count = 0;

  bool is_cuda() const { return cuda_device >= 0; }
};

// The use of the first workplace that no other thread has, so that later ones serve only calls at once.
class Lease {
 public:
  explicit Lease(Model& model);
  Lease(Model& model, Workplace& free_workplace);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  Workplace& workplace() const { return *workplace_; }
  // Makes later work follow torch's on a GPU.
  void use_current_stream(const Framework* framework) const;

 private:
  Model& model_;
  Workplace* workplace_;
};

// Waits until the device has done the work of all workplaces that are not lent.
void wait_for_device(Model& model);

// Gives back the workspace of those that are not lent, and that the last `idle_leases` leases passed over.
void release_workspace(Model& model, uint64_t idle_leases);
uint64_t workspace_bytes(const Model& model);

}  // namespace ingot::python
