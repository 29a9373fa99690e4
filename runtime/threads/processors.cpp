#include "runtime/threads/processors.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace ingot::rt {
namespace {

constexpr i64 unlimited = 1 << 20;

i64 lesser(i64 a, i64 b) { return a < b ? a : b; }

// Enough for /proc/self/cgroup in a Kubernetes pod, where each of a dozen controllers has a long path.
struct Text {
  char characters[4096];
};

// Empty if the file cannot be read.
Text read_text(const char* folder, const char* name) {
  Text text{};
  char path[sizeof(Text) + 64];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return text;
  if (read(file, text.characters, sizeof text.characters - 1) < 0) text.characters[0] = '\0';
  close(file);
  return text;
}

// 0 for "max", "-1" or nothing.
i64 leading_number(const char* text) {
  i64 number = 0;
  for (; text != nullptr && *text >= '0' && *text <= '9'; ++text) number = number * 10 + (*text - '0');
  return number;
}

i64 cpus_paid_for(const char* quota_text, const char* period_text) {
  const i64 quota = leading_number(quota_text);
  const i64 period = leading_number(period_text);
  return quota > 0 && period > 0 ? (quota + period - 1) / period : unlimited;
}

i64 version_1_quota(const char* folder) {
  return cpus_paid_for(read_text(folder, "cpu.cfs_quota_us").characters,
                       read_text(folder, "cpu.cfs_period_us").characters);
}

i64 version_2_quota(const char* folder) {
  const Text text = read_text(folder, "cpu.max");
  const char* space = strchr(text.characters, ' ');
  return cpus_paid_for(text.characters, space == nullptr ? nullptr : space + 1);
}

// The smallest quota from `group` up to the top of its hierarchy.
i64 smallest_quota(const char* root, const char* hierarchy, const char* group, i64 (*quota_of)(const char*)) {
  Text folder{};
  snprintf(folder.characters, sizeof folder.characters, "%s/%s%s", root, hierarchy, group);
  i64 smallest = unlimited;
  while (strlen(folder.characters) > strlen(root) + strlen(hierarchy)) {
    smallest = lesser(smallest, quota_of(folder.characters));
    *strrchr(folder.characters, '/') = '\0';
  }
  return smallest;
}

bool lists_cpu(const char* controllers) {
  char list[256];
  snprintf(list, sizeof list, ",%s,", controllers);
  return strstr(list, ",cpu,") != nullptr;
}

// A line is NUMBER:CONTROLLERS:GROUP. Version 2 lists no controllers.
i64 quota_of_line(char* line, const char* root) {
  strsep(&line, ":");
  const char* controllers = strsep(&line, ":");
  const char* group = line;
  if (group == nullptr) return unlimited;
  if (*controllers == '\0') return smallest_quota(root, "", group, version_2_quota);
  if (!lists_cpu(controllers)) return unlimited;
  // A container may spell the mount's name in another order than the kernel, but then links "cpu" to it.
  return lesser(smallest_quota(root, controllers, group, version_1_quota),
                smallest_quota(root, "cpu", group, version_1_quota));
}

cpu_set_t* as_mask(ProcessorSet& set) { return reinterpret_cast<cpu_set_t*>(set.words); }

bool may_openmp_pin() {
  for (const char* name : {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}) {
    if (getenv(name) != nullptr) return true;
  }
  return false;
}

// All the places of the OpenMP runtime in `library` if `own` is one of them, and else `own`.
ProcessorSet widened_to_places(const ProcessorSet& own, void* library) {
  const auto place_count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  if (place_count == nullptr || size_of == nullptr || list == nullptr) return own;
  ProcessorSet all{};
  bool is_pinned = false;
  for (int place = 0; place < place_count(); ++place) {
    const int size = size_of(place);
    int* processors = static_cast<int*>(calloc(size + 1, sizeof(int)));
    if (processors == nullptr) return own;
    list(place, processors);
    ProcessorSet members{};
    for (int index = 0; index < size; ++index) {
      members.add(processors[index]);
      all.add(processors[index]);
    }
    free(processors);
    is_pinned = is_pinned || memcmp(&members, &own, sizeof own) == 0;
  }
  return is_pinned ? all : own;
}

}  // namespace

void ProcessorSet::add(int processor) {
  if (processor >= 0 && processor < capacity) words[processor / 64] |= u64{1} << processor % 64;
}

int ProcessorSet::count() const {
  int total = 0;
  for (const u64 word : words) total += __builtin_popcountll(word);
  return total;
}

ProcessorSet usable_processors() {
  ProcessorSet own{};
  if (sched_getaffinity(0, sizeof own, as_mask(own)) != 0 || !may_openmp_pin()) return own;
  ProcessorSet usable = widened_to_places(own, RTLD_DEFAULT);
  for (const char* name : {"libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so"}) {
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {
      usable = widened_to_places(usable, library);
      dlclose(library);
    }
  }
  sched_setaffinity(0, sizeof own, as_mask(own));  // LLVM's runtime pins the thread that first asks it.
  return usable;
}

void move_away_from(const ProcessorSet& taken) {
  ProcessorSet own{};
  if (sched_getaffinity(0, sizeof own, as_mask(own)) != 0) return;
  ProcessorSet others = own;
  for (int word = 0; word < ProcessorSet::capacity / 64; ++word) others.words[word] &= ~taken.words[word];
  if (sched_setaffinity(0, sizeof others, as_mask(others)) == 0)
    sched_setaffinity(0, sizeof own, as_mask(own));
}

int processors_paid_for(const char* groups, const char* root) {
  Text copy{};
  snprintf(copy.characters, sizeof copy.characters, "%s", groups);
  i64 smallest = unlimited;
  for (char* rest = copy.characters; rest != nullptr;)
    smallest = lesser(smallest, quota_of_line(strsep(&rest, "\n"), root));
  return static_cast<int>(smallest);
}

int default_thread_count() {
  const int paid_for = processors_paid_for(read_text("/proc/self", "cgroup").characters, "/sys/fs/cgroup");
  const int usable = usable_processors().count();
  return usable == 0 ? 1 : static_cast<int>(lesser(usable, paid_for));
}

}  // namespace ingot::rt
