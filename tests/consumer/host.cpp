// Usage: host OLD.so NEW.so X X X X. Prints, a line each, what the C++ loader gives for a row of inputs.
#include <cstdio>
#include <cstdlib>
#include <ingot.hpp>

namespace {

void print(const ingot::Output& output) {
  for (size_t index = 0; index < output.size(); ++index) std::printf("%.9g ", output.data<float>()[index]);
  std::puts("");
}

template <class Work>
void print_failure(Work work) {
  try {
    work();
    std::puts("no failure");
  } catch (const ingot::Error& error) {
    std::printf("%d %s\n", error.status(), error.what());
  }
}

void run(const char* path, const char* replacement, const std::vector<float>& row) {
  ingot::Context old{ingot::Model(path)};
  print_failure([&] { old.call({ingot::Input(row.data(), {1, 3})}); });
  print_failure([&] { old.call({ingot::Input(row.data(), {1, 4})}).at(0).data<double>(); });
  print_failure([] { return ingot::Model("missing.so"); });

  std::rename(replacement, path);
  const ingot::Model model(path);
  print_failure([&] { model.entry("third"); });
  print(old.call({ingot::Input(row.data(), {1, 4})}).at(0));
  ingot::Context context(model);
  print(
      context.call({ingot::Input(row.data(), {1, 4})}, model.entry("second"), context.create_state()).at(0));
}

}  // namespace

int main(int count, char** arguments) try {
  std::vector<float> row;
  for (int index = 3; index < count; ++index) row.push_back(std::strtof(arguments[index], nullptr));
  run(arguments[1], arguments[2], row);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
