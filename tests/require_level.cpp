// Ends a test program, before any of its initialisers runs, on a CPU that lacks its instructions.
#include <cstdio>
#include <cstdlib>

#ifdef __x86_64__
namespace {

[[gnu::constructor(101)]] void require_level() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports(INGOT_REQUIRED_LEVEL)) return;
  std::puts("skipped: this CPU lacks " INGOT_REQUIRED_LEVEL);
  std::exit(0);
}

}  // namespace
#endif
