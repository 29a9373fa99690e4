// Files, hashing and parallel work.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/hash.h"
#include "compiler/support/parallel.h"
#include "tests/unit/scratch.h"

namespace ingot {
namespace {

using testing::Scratch;

// The wait status of `work`, which returns an exit code, in a child process.
template <class Work>
int status_in_child(Work work) {
  const pid_t child = fork();
  if (child == 0) _exit(work());
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE("a file that cannot be read or written is named with the cause") {
  const Scratch folder;
  CHECK_THROWS_WITH_AS(map_file("no/such.pt2"), "cannot read 'no/such.pt2': No such file or directory",
                       UserError);
  CHECK_THROWS_WITH_AS(map_file(folder / ""), doctest::Contains("is a folder"), UserError);
  CHECK_THROWS_WITH_AS(map_file("/dev/zero"), doctest::Contains("is a device"), UserError);
  CHECK_THROWS_WITH_AS(write_file("no/such.so", ""), "cannot write 'no/such.so': No such file or directory",
                       UserError);
  CHECK_THROWS_WITH_AS(write_file(folder / "", ""), doctest::Contains("is a folder"), UserError);
  CHECK_THROWS_WITH_AS(write_file("", ""), doctest::Contains("name is empty"), UserError);
}

TEST_CASE("a written file reads back, with its padding") {
  const Scratch folder;
  for (const size_t gap : {0, 1, 65536, 65537, 1000000}) {
    CAPTURE(gap);
    AtomicFile file(folder / "file");
    file.append("a");
    file.pad_to(1 + gap);
    file.append("b");
    file.pad_to(2 + 2 * gap);
    file.commit();
    CHECK((map_file(folder / "file").view() == "a" + std::string(gap, '\0') + "b" + std::string(gap, '\0')));
  }
  write_file(folder / "file", "");
  CHECK(map_file(folder / "file").size() == 0);
}

TEST_CASE("replacing a file loses nothing") {
  const Scratch folder;
  const std::string path = folder / "file";
  write_file(path, "old");

  SUBCASE("when it is abandoned") { AtomicFile(path).append("new"); }
  SUBCASE("when the writer is killed") {
    CHECK(WIFSIGNALED(status_in_child([&] {
      AtomicFile file(path);
      file.append("new");
      return raise(SIGKILL);
    })));
  }
  SUBCASE("when there is no room") {
    CHECK(status_in_child([&] {
            const rlimit limit{100, 100};
            setrlimit(RLIMIT_FSIZE, &limit);
            std::signal(SIGXFSZ, SIG_IGN);
            try {
              write_file(path, std::string(1000, 'x'));
            } catch (const UserError&) {
              return 0;
            }
            return 1;
          }) == 0);
  }
  CHECK((map_file(path).view() == "old"));
}

TEST_CASE("replacing a file leaves its readers and links alone") {
  const Scratch folder;
  write_file(folder / "file", "old");
  std::filesystem::create_symlink(folder / "file", folder / "link");
  const Bytes old = map_file(folder / "file");
  write_file(folder / "link", "new");
  CHECK((old.view() == "old"));
  CHECK((map_file(folder / "file").view() == "new"));
  CHECK(folder.file_count() == 2);
}

TEST_CASE("the content hash is XXH3") {
  CHECK(hash_content("") == 0x2D06800538D394C2);
  CHECK(hash_content("ab") != hash_content("ba"));
  CHECK(hash_content("ab", 1) != hash_content("ab", 2));
}

TEST_CASE("parallel work visits each index once and reports the first failure") {
  std::vector<int> visits(1000);
  for_each_in_parallel(visits.size(), [&](size_t index) { ++visits[index]; });
  CHECK(visits == std::vector<int>(1000, 1));
  const auto fail_from_three = [](size_t index) {
    if (index >= 3) throw UserError("{}", index);
  };
  CHECK_THROWS_WITH_AS(for_each_in_parallel(100, fail_from_three), "3", UserError);
}

}  // namespace
}  // namespace ingot
