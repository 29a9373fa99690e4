#include "runtime/python/workplaces.h"

#include <algorithm>
#include <deque>

namespace ingot::python {
namespace {

size_t most_of(int32_t (*count_of)(int32_t entry)) {
  int32_t most = 0;
  for (int32_t entry = 0; count_of(entry) >= 0; ++entry) most = std::max(most, count_of(entry));
  return most;
}

int32_t check_signals(void* erased) {
  Workplace& workplace = *static_cast<Workplace*>(erased);
  if (!workplace.signals.poll()) return 0;
  workplace.is_cancelled = 1;  // For the workers.
  return 1;
}

void wait_for(const host::Context& context) {
  if (!INGOT_API_HAS(&context.api(), context_wait)) return;
  context.check([&] {
    const WithoutGil unlocked;
    return context.api().context_wait(context.get());
  }());
}

Workplace& first_free_workplace(Model& model) {
  const auto found =
      std::ranges::find_if(model.workplaces, [](const auto& workplace) { return !workplace->is_lent; });
  if (found != model.workplaces.end()) return **found;
  return *model.workplaces.emplace_back(std::make_unique<Workplace>(model.model, model.context_options));
}

}  // namespace

Workplace::Workplace(const host::Model& model, const IngotContextOptions& options)
    : context(model, options),
      inputs(most_of(model.api().input_count)),
      views(inputs.size()),
      descriptions(most_of(model.api().output_count)),
      results(descriptions.size()) {
  if (INGOT_API_HAS(&model.api(), context_set_cancel_check))
    model.api().context_set_cancel_check(context.get(), check_signals, this);
}

Lease::Lease(Model& model) : Lease(model, first_free_workplace(model)) {}

Lease::Lease(Model& model, Workplace& free_workplace) : model_(model), workplace_(&free_workplace) {
  workplace_->is_lent = true;
  workplace_->is_cancelled.store(0, std::memory_order_relaxed);
  ++model.lease_count;
}

Lease::~Lease() {
  // A daemon thread that the interpreter's exit unwinds has no GIL.
  if (Py_IsInitialized() == 0) return;
  for (View& view : workplace_->views) view.clear();
  for (Result& result : workplace_->results) result.clear();
  workplace_->called_state = nullptr;
  workplace_->last_lease = model_.lease_count;
  if (const IngotApi& api = model_.model.api(); INGOT_API_HAS(&api, context_workspace_bytes))
    workplace_->workspace_bytes = api.context_workspace_bytes(workplace_->context.get());
  workplace_->is_lent = false;
}

void Lease::use_current_stream(const Framework* framework) const {
  if (!model_.is_cuda()) return;
  const host::Context& context = workplace_->context;
  context.api().context_set_stream(context.get(), current_cuda_stream(framework, model_.cuda_device));
}

void wait_for_device(Model& model) {
  std::deque<Lease> leases;
  while (!std::ranges::all_of(model.workplaces, &Workplace::is_lent)) leases.emplace_back(model);
  for (const Lease& lease : leases) wait_for(lease.workplace().context);
}

void release_workspace(Model& model, uint64_t idle_leases) {
  // NOLINTNEXTLINE(modernize-loop-convert): other threads may add workplaces meanwhile.
  for (size_t index = 0; index < model.workplaces.size(); ++index) {
    Workplace& workplace = *model.workplaces[index];
    if (workplace.is_lent || workplace.workspace_bytes == 0 ||
        model.lease_count - workplace.last_lease < idle_leases)
      continue;
    const Lease lease(model, workplace);
    const WithoutGil unlocked;
    // A broken device shows in the next call.
    model.model.api().context_release_workspace(workplace.context.get());
  }
}

uint64_t workspace_bytes(const Model& model) {
  uint64_t total = 0;
  for (const auto& workplace : model.workplaces) total += workplace->workspace_bytes;
  return total;
}

}  // namespace ingot::python
