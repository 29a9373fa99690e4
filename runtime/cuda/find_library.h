// Finds NVIDIA's libraries, for the compiler and for models, where the toolkit or pip has put them.
#pragma once

#include <dlfcn.h>
#include <glob.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace ingot::cuda {

constexpr int library_flags = RTLD_LAZY | RTLD_LOCAL;

// Opens the first `name` in the folders that `pattern` matches below those that `variable` lists.
inline void* open_below(const char* variable, const char* pattern, const char* name) {
  void* library = nullptr;
  for (const char* root = secure_getenv(variable); root != nullptr && *root != '\0' && library == nullptr;) {
    const size_t length = strcspn(root, ":");
    // The working directory is no place for libraries.
    if (*root == '/' && length < PATH_MAX / 4) {
      char path[PATH_MAX];
      size_t used = 0;
      for (const char* letter = root; letter != root + length; ++letter) {
        if (strchr("*?[\\", *letter) != nullptr) path[used++] = '\\';
        path[used++] = *letter;
      }
      snprintf(path + used, sizeof path - used, "/%s/%s", pattern, name);
      glob_t found{};
      glob(path, 0, nullptr, &found);
      for (size_t index = 0; index < found.gl_pathc && library == nullptr; ++index)
        library = dlopen(found.gl_pathv[index], library_flags);
      globfree(&found);
    }
    root += length + (root[length] == ':' ? 1 : 0);
  }
  return library;
}

inline void* open_installed(const char* name) {
  for (const char* toolkit : {"CUDA_HOME", "CUDA_PATH"}) {
    if (void* library = open_below(toolkit, "lib*", name)) return library;
  }
  if (void* library = dlopen(name, library_flags)) return library;
  char usual[NAME_MAX];
  snprintf(usual, sizeof usual, "/usr/local/cuda/lib64/%s", name);
  if (void* library = dlopen(usual, library_flags)) return library;
  if (void* library = open_below("PYTHONPATH", "nvidia/*/lib", name)) return library;
  return open_below("PATH", "../lib*/python3*/*-packages/nvidia/*/lib", name);
}

// Opens `stem`.so of a major version from `newest` down to 12, or gives null. One that the process has
// already, as PyTorch's, comes first.
inline void* open_nvidia_library(const char* stem, int newest = 13) {
  for (const bool must_be_loaded : {true, false}) {
    for (int major = newest; major >= 12; --major) {
      char name[NAME_MAX];
      snprintf(name, sizeof name, "%s.so.%d", stem, major);
      void* library = must_be_loaded ? dlopen(name, library_flags | RTLD_NOLOAD) : open_installed(name);
      if (library != nullptr) return library;
    }
  }
  return nullptr;
}

}  // namespace ingot::cuda
