// States whose caches take memory as they fill.
//
// A state's addresses hold its other buffers, then the caches' pages, then a spare one. The first pages may
// be shared with copies, the next are the state's own, and the rest show the model's one page of zeros.
// Kernels check that they write only the state's own.
#include "runtime/cuda/launchers/sizes.h"
#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

using Handle = CUmemGenericAllocationHandle;
constexpr const char* what = "find memory for a state";

CUmemAllocationProp properties_of(const Gpu& gpu) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device}};
}

i64 page_count(const rt::Model& model) {
  return ceil_div(model.state_bytes - model.caches.offset, gpu_of(model).page_bytes);
}
i64 reserved_bytes(const rt::Model& model) {
  return model.caches.offset + (page_count(model) + 1) * gpu_of(model).page_bytes;
}

// The driver's virtual memory, with its failures reported.
class Mapper {
 public:
  Mapper(const rt::Model& model, rt::Report& report)
      : gpu_(gpu_of(model)), driver_(gpu_.driver), report_(report) {}

  bool check(CUresult result) const { return driver_.check(result, what, report_); }
  bool reserve(CUdeviceptr& address, i64 bytes) const {
    return check(driver_.cuMemAddressReserve(&address, bytes, 0, 0, 0));
  }

  bool create(Handle& handle, i64 bytes) const {
    const CUmemAllocationProp properties = properties_of(gpu_);
    return check(driver_.cuMemCreate(&handle, bytes, &properties, 0));
  }

  // Lays `count` times the same memory over addresses that have none.
  bool map(CUdeviceptr address, Handle handle, i64 bytes, i64 count = 1) const {
    for (i64 i = 0; i < count; ++i) {
      if (!check(driver_.cuMemMap(address + i * bytes, bytes, 0, handle, 0))) return false;
    }
    const CUmemAccessDesc access{properties_of(gpu_).location, handle == gpu_.zero_page
                                                                   ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                                   : CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return check(driver_.cuMemSetAccess(address, count * bytes, &access, 1));
  }

  // Gives a page the content at `source`, or zeros for 0, by way of the addresses at `spare`.
  bool fill(Handle page, CUdeviceptr spare, CUdeviceptr source) const {
    const i64 bytes = gpu_.page_bytes;
    const bool is_filled =
        map(spare, page, bytes) &&
        check(source == 0 ? driver_.cuMemsetD8Async(spare, 0, bytes, gpu_.own_stream)
                          : driver_.cuMemcpyAsync(spare, source, bytes, gpu_.own_stream)) &&
        check(driver_.cuStreamSynchronize(gpu_.own_stream));
    driver_.cuMemUnmap(spare, bytes);
    return is_filled;
  }

 private:
  const Gpu& gpu_;
  const Driver& driver_;
  rt::Report& report_;
};

// Changes one state's pages, between `enter` and `leave` and before any work on it is queued.
class Pager {
 public:
  Pager(Session& session, const rt::State& state)
      : session_(session),
        driver_(session.driver()),
        mapper_(*state.model, session.context->report),
        state_(state),
        caches_(state.model->caches),
        pages_(data_of(state).pages),
        page_bytes_(session.gpu->page_bytes) {}

  bool make_writable(i64 first, i64 end) const {
    const i64 first_page = first * caches_.position_bytes / page_bytes_;
    const i64 end_page = ceil_div(end * caches_.position_bytes, page_bytes_);
    if (pages_.shared <= first_page && end_page <= pages_.held) return true;
    session_.context->has_made_room = true;
    if (!await_uses()) return false;
    for (; pages_.shared > first_page; --pages_.shared) {
      if (!renew(pages_.shared - 1)) return false;
    }
    for (; pages_.held < end_page; ++pages_.held) {
      if (!renew(pages_.held)) return false;
    }
    return true;
  }

  // Straight to the stream, so that the call's own work replays as the same graph.
  bool show_writable() const {
    const i64 first = ceil_div(pages_.shared * page_bytes_, caches_.position_bytes);
    const i64 end = pages_.held * page_bytes_ / caches_.position_bytes;
    if (caches_.writable_buffer < 0 || session_.is_caller_capturing() ||
        (pages_.is_known && pages_.writable[0] == first && pages_.writable[1] == end))
      return true;
    pages_.writable[0] = first, pages_.writable[1] = end;
    const CUdeviceptr buffer = address_of(state_.buffers[caches_.writable_buffer]);
    return pages_.is_known = mapper_.check(driver_.cuMemcpyAsync(buffer, address_of(pages_.writable),
                                                                 sizeof pages_.writable, session_.stream));
  }

  bool clear() const {
    pages_.is_known = false;
    const i64 bytes = pages_.is_whole ? state_.model->state_bytes : caches_.offset;
    return (pages_.is_whole || (await_uses() && release_from(0))) &&
           mapper_.check(driver_.cuMemsetD8Async(address_of(state_.memory), 0, bytes, session_.stream));
  }

  // Pages that the source has moved past are shared. Without memory for the others, nothing changes.
  bool copy_from(const rt::State& from) const {
    pages_.is_known = false;
    if (pages_.is_whole) return copy_bytes(from, 0, state_.model->state_bytes);
    Pages& source = data_of(from).pages;
    const i64 passed =
        source.is_whole ? 0 : least(from.next_position * caches_.position_bytes / page_bytes_, source.held);
    Handle handles[Pages::most] = {};
    bool has_all = await_uses();
    for (i64 page = 0; has_all && page < source.held; ++page) {
      has_all = page < passed ? mapper_.check(driver_.cuMemRetainAllocationHandle(
                                    &handles[page], from.memory + offset_of(page)))
                              : mapper_.create(handles[page], page_bytes_);
    }
    has_all = has_all && release_from(least(source.held, pages_.held));
    for (i64 page = 0; page < source.held; ++page) {
      if (has_all) {
        has_all = place(page, handles[page]);
      } else if (handles[page] != 0) {
        driver_.cuMemRelease(handles[page]);
      }
    }
    if (!has_all) return false;
    pages_.shared = passed, pages_.held = source.held;
    // Other threads may be copying the source too, and come to the same number.
    if (passed > __atomic_load_n(&source.shared, __ATOMIC_RELAXED))
      __atomic_store_n(&source.shared, passed, __ATOMIC_RELAXED);
    return copy_bytes(from, 0, caches_.offset) && copy_bytes(from, offset_of(passed), offset_of(source.held));
  }

 private:
  i64 offset_of(i64 page) const { return caches_.offset + page * page_bytes_; }
  CUdeviceptr address_at(i64 page) const { return address_of(state_.memory + offset_of(page)); }
  bool await_uses() const { return mapper_.check(await(driver_, data_of(state_).fence)); }

  bool copy_bytes(const rt::State& from, i64 first, i64 end) const {
    return first == end ||
           device.copy(*session_.context, state_.memory + first, from.memory + first, end - first);
  }

  // The state takes over `handle`. 0 is the zero page.
  bool place(i64 page, Handle handle) const {
    driver_.cuMemUnmap(address_at(page), page_bytes_);
    if (const Handle old = std::exchange(pages_.handles[page], handle); old != 0) driver_.cuMemRelease(old);
    return mapper_.map(address_at(page), handle != 0 ? handle : session_.gpu->zero_page, page_bytes_);
  }

  bool release_from(i64 first) const {
    for (; pages_.held > first; --pages_.held) {
      if (!place(pages_.held - 1, 0)) return false;
    }
    pages_.shared = least(pages_.shared, first);
    return true;
  }

  // Gives the page new memory with the same content.
  bool renew(i64 page) const {
    Handle handle = 0;
    if (!mapper_.create(handle, page_bytes_)) return false;
    if (page >= pages_.held) {
      const CUstream stream = session_.gpu->own_stream;
      return place(page, handle) &&
             mapper_.check(driver_.cuMemsetD8Async(address_at(page), 0, page_bytes_, stream)) &&
             mapper_.check(driver_.cuStreamSynchronize(stream));
    }
    if (mapper_.fill(handle, address_at(page_count(*state_.model)), address_at(page)))
      return place(page, handle);
    driver_.cuMemRelease(handle);
    return false;
  }

  Session& session_;
  const Driver& driver_;
  Mapper mapper_;
  const rt::State& state_;
  const rt::Caches& caches_;
  Pages& pages_;
  i64 page_bytes_;
};

bool is_paged(const rt::Model& model) { return gpu_of(model).page_bytes != 0; }

char* map_state(rt::State& state) {
  const rt::Model& model = *state.model;
  const Gpu& gpu = gpu_of(model);
  rt::Report unheard;
  const Mapper mapper(model, unheard);
  CUdeviceptr address = 0;
  if (!mapper.reserve(address, reserved_bytes(model))) return nullptr;
  state.memory = pointer_to(address);
  Handle& head = data_of(state).pages.head;
  if (mapper.create(head, model.caches.offset) && mapper.map(address, head, model.caches.offset) &&
      mapper.map(address + model.caches.offset, gpu.zero_page, gpu.page_bytes, page_count(model)))
    return state.memory;
  release_pages(state);
  return nullptr;
}

// Without a verdict on its checks, a call cannot start again.
bool make_room(rt::Context& context, rt::State& state, i64 positions) {
  const Pager pager(session_of(&context), state);
  const i64 capacity = state.model->caches.capacity, next = state.next_position;
  const bool takes_all = positions >= capacity || context.defers_checks;
  return pager.make_writable(takes_all ? 0 : next,
                             takes_all ? capacity : least(next + positions, capacity)) &&
         pager.show_writable();
}

}  // namespace

constinit const rt::SparseStates paged_states{
    .suits = is_paged,
    .map = map_state,
    .unmap = [](rt::State&) {},  // Closing it has done that.
    .clear = [](rt::Context& context,
                rt::State& state) { return Pager(session_of(&context), state).clear(); },
    .copy = [](rt::Context& context, rt::State& to,
               const rt::State& from) { return Pager(session_of(&context), to).copy_from(from); },
    .make_room = make_room};

// Few pages make a state quick to create, and a call that needs a new one rare.
bool open_pages(rt::Model& model, rt::Report& report) {
  constexpr i64 fewest_positions = 256;
  Gpu& gpu = gpu_of(model);
  const Driver& driver = gpu.driver;
  const rt::Caches& caches = model.caches;
  if (caches.capacity == 0 || model.options.allocate != nullptr) return true;
  const CUmemAllocationProp properties = properties_of(gpu);
  size_t granule = 0;  // It stays 0 on a device without virtual memory.
  driver.cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  if (granule == 0 || rt::Caches::alignment % granule != 0) return true;
  const i64 positions = clamp(ceil_div(caches.capacity, Pages::most), fewest_positions, caches.capacity);
  gpu.page_bytes = ceil_div(positions * caches.position_bytes, rt::Caches::alignment) * rt::Caches::alignment;

  const Mapper mapper(model, report);
  CUdeviceptr spare = 0;
  Handle zeros = 0;
  if (!mapper.reserve(spare, gpu.page_bytes)) return false;
  const bool is_filled = mapper.create(zeros, gpu.page_bytes) && mapper.fill(zeros, spare, 0);
  gpu.zero_page = zeros;
  driver.cuMemAddressFree(spare, gpu.page_bytes);
  return is_filled;
}

bool keep_whole(Session& session, const rt::State& state) {
  if (!is_paged(*state.model)) return true;
  return data_of(state).pages.is_whole = Pager(session, state).make_writable(0, state.model->caches.capacity);
}

void release_pages(const rt::State& state) {
  const rt::Model& model = *state.model;
  if (!is_paged(model) || state.memory == nullptr) return;
  const Gpu& gpu = gpu_of(model);
  const CUdeviceptr address = address_of(state.memory);
  const Pages& pages = data_of(state).pages;
  gpu.driver.cuMemUnmap(address, model.caches.offset);
  if (pages.head != 0) gpu.driver.cuMemRelease(pages.head);
  for (i64 page = 0; page < page_count(model); ++page) {
    gpu.driver.cuMemUnmap(address + model.caches.offset + page * gpu.page_bytes, gpu.page_bytes);
    if (pages.handles[page] != 0) gpu.driver.cuMemRelease(pages.handles[page]);
  }
  gpu.driver.cuMemAddressFree(address, reserved_bytes(model));
}

}  // namespace ingot::cuda
