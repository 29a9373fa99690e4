// What a system compiler's start files would add to a library, and a place for the weights.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are glibc's.
extern "C" {

using Handler = void (*)();

#pragma GCC visibility push(default)
int __register_atfork(Handler prepare, Handler parent, Handler child, void* library);
void __cxa_finalize(void* library);
long strtol(const char* text, char** end, int base);
unsigned long strtoul(const char* text, char** end, int base);
#pragma GCC visibility pop

// Its address tells glibc which library a handler belongs to.
[[gnu::weak]] void* __dso_handle = nullptr;

[[gnu::weak]] int pthread_atfork(Handler prepare, Handler parent, Handler child) {
  return __register_atfork(prepare, parent, child, static_cast<void*>(&__dso_handle));
}

// The headers of glibc 2.38 and later redirect to these names, which older systems lack.
long __isoc23_strtol(const char* text, char** end, int base) { return strtol(text, end, base); }
long long __isoc23_strtoll(const char* text, char** end, int base) { return strtol(text, end, base); }
unsigned long __isoc23_strtoul(const char* text, char** end, int base) { return strtoul(text, end, base); }
unsigned long long __isoc23_strtoull(const char* text, char** end, int base) {
  return strtoul(text, end, base);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

// Withdraws the library's fork handlers, which would dangle after dlclose.
[[gnu::destructor]] void forget_handlers() { __cxa_finalize(static_cast<void*>(&__dso_handle)); }

// The linker gives this byte a section and a segment of its own, which grow after linking.
[[gnu::section(".ingot.weights"), gnu::aligned(4096), gnu::used, gnu::retain]] const char weights = 0;

}  // namespace
