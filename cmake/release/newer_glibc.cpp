// What the builder's static LLVM, libstdc++ and libgcc call, and glibc 2.28 lacks.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/random.h>

#include <cstdint>
#include <cstdlib>
#include <span>

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,performance-no-int-to-ptr)
extern "C" {

char __libc_single_threaded = 0;

// LLVM asks only for its statistics.
struct mallinfo2 mallinfo2() noexcept { return {}; }

uint32_t arc4random() noexcept {
  uint32_t bits = 0;
  if (getrandom(&bits, sizeof bits, 0) != sizeof bits) std::abort();
  return bits;
}

// The unwinder reads only `dlfo_eh_frame`.
int _dl_find_object(void* address, dl_find_object* result) noexcept {
  const auto look_in = [](dl_phdr_info* object, size_t /*size*/, void* search) {
    auto& found = *static_cast<dl_find_object*>(search);
    const uintptr_t place = reinterpret_cast<uintptr_t>(found.dlfo_map_start) - object->dlpi_addr;
    bool holds_it = false;
    found.dlfo_eh_frame = nullptr;
    for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      holds_it |= segment.p_type == PT_LOAD && place - segment.p_vaddr < segment.p_memsz;
      if (segment.p_type == PT_GNU_EH_FRAME)
        found.dlfo_eh_frame = reinterpret_cast<void*>(object->dlpi_addr + segment.p_vaddr);
    }
    return holds_it ? 1 : 0;
  };
  *result = {.dlfo_map_start = address};
  return dl_iterate_phdr(look_in, result) != 0 ? 0 : -1;
}
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,performance-no-int-to-ptr)
