// Finds NVIDIA's libraries, for the compiler and for models, where the toolkit or pip has put them.
#pragma once

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace ingot::cuda {

constexpr int library_flags = RTLD_LAZY | RTLD_LOCAL;

constexpr const char* pips_folders_from_bin = "../lib*/python3*/*-packages/nvidia/*/lib";

// Opens the first `name` in the folders that `pattern` matches below the first `length` letters of `root`.
inline void* open_below(const char* root, size_t length, const char* pattern, const char* name) {
  // The working directory is no place for libraries.
  if (*root != '/' || length >= PATH_MAX / 4) return nullptr;
  char path[PATH_MAX];
  size_t used = 0;
  for (const char* letter = root; letter != root + length; ++letter) {
    if (strchr("*?[\\", *letter) != nullptr) path[used++] = '\\';
    path[used++] = *letter;
  }
  snprintf(path + used, sizeof path - used, "/%s/%s", pattern, name);
  glob_t found{};
  glob(path, 0, nullptr, &found);
  void* library = nullptr;
  for (size_t index = 0; index < found.gl_pathc && library == nullptr; ++index)
    library = dlopen(found.gl_pathv[index], library_flags);
  globfree(&found);
  return library;
}

// Likewise below each folder that `variable` lists.
inline void* open_below(const char* variable, const char* pattern, const char* name) {
  for (const char* root = secure_getenv(variable); root != nullptr && *root != '\0';) {
    const size_t length = strcspn(root, ":");
    if (void* library = open_below(root, length, pattern, name)) return library;
    root += length + (root[length] == ':' ? 1 : 0);
  }
  return nullptr;
}

// Among the packages that pip installed with ingot's Python package or with this program. Their environment
// need not be active.
inline void* open_beside_ingot(const char* name) {
  char path[PATH_MAX] = {};
  const auto find_packages = [](dl_phdr_info* object, size_t /*size*/, void* folder) {
    const char* end = strstr(object->dlpi_name, "/ingot/_native.");
    if (end == nullptr) return 0;
    return snprintf(static_cast<char*>(folder), PATH_MAX, "%.*s", static_cast<int>(end - object->dlpi_name),
                    object->dlpi_name);
  };
  if (dl_iterate_phdr(find_packages, path) != 0) return open_below(path, strlen(path), "nvidia/*/lib", name);
  if (readlink("/proc/self/exe", path, sizeof path - 1) <= 0 || *path != '/') return nullptr;
  return open_below(path, strrchr(path, '/') - path, pips_folders_from_bin, name);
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
  if (void* library = open_beside_ingot(name)) return library;
  return open_below("PATH", pips_folders_from_bin, name);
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
