// A loaded model, the contexts that its calls take turns with, and its states.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/python/tensors.h"

namespace ingot::python {

// A context, with room for a call's arguments so that a call allocates only its results.
struct Workplace {
  Workplace(const host::Model& model, const IngotContextOptions& options);

  host::Context context;
  std::vector<IngotTensor> inputs;
  std::vector<View> views;
  std::vector<IngotTensor> descriptions;
  std::vector<Result> results;
  std::atomic<int32_t> is_cancelled = 0;
  bool is_lent = false;
};

// The GIL guards it.
struct Model {
  host::Model model;
  IngotContextOptions context_options;
  int cuda_device;  // -1 on the CPU.
  std::vector<std::unique_ptr<Workplace>> workplaces;

  bool is_cuda() const { return cuda_device >= 0; }
};

// The use of a workplace that no other thread has. There are as many as there were ever calls at once.
class Lease {
 public:
  explicit Lease(Model& model);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  Workplace& workplace() const { return *workplace_; }
  // Makes later work follow torch's on a GPU.
  void use_current_stream(const Framework* framework) const;

 private:
  Model& model_;
  Workplace* workplace_ = nullptr;
};

// A mutex that refuses its own holder, who would wait for ever.
class Turn {
 public:
  void lock();
  bool try_lock();
  void unlock();

 private:
  void refuse_holder() const;

  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

struct State {
  State(std::shared_ptr<Model> owner, const host::Context& context)
      : model(std::move(owner)), state(context.create_state()) {}

  std::shared_ptr<Model> model;
  host::State state;
  Turn turn;  // Never awaited while holding the GIL.
};

Object create_model_type();
Object create_state_type();
Object create_entry_type();

}  // namespace ingot::python
