# The doctest programs. They run from the repository's root, where they find tests/data.

enable_testing()
function(ingot_add_test target)
  add_test(NAME ${target} COMMAND ${target} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_library(ingot_doctest OBJECT tests/doctest_main.cpp)

# tests/unit/NAME.cpp is part of ingot_tests, and can be built alone as unit_NAME.
add_executable(ingot_tests $<TARGET_OBJECTS:ingot_doctest>)
target_link_libraries(ingot_tests PRIVATE ingot_driver ingot_runtime)
ingot_add_test(ingot_tests)
file(GLOB sources CONFIGURE_DEPENDS tests/unit/*.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_library(unit_${name}_object OBJECT ${source})
  ingot_host_code(unit_${name}_object)
  target_compile_definitions(unit_${name}_object PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_link_libraries(ingot_tests PRIVATE unit_${name}_object)
  add_executable(unit_${name} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:ingot_doctest>)
  target_link_libraries(unit_${name} PRIVATE unit_${name}_object ingot_driver ingot_runtime)
endforeach()

# tests/kernels is compiled once for each CPU level, against that level's kernels alone.
ingot_glob(sources tests/kernels/*.cpp)
foreach(level ${ingot_levels})
  add_executable(ingot_kernel_tests_${level} ${sources} $<TARGET_OBJECTS:ingot_doctest>)
  target_compile_options(ingot_kernel_tests_${level} PRIVATE ${ingot_flags_${level}} -O2 -fno-math-errno)
  target_compile_definitions(ingot_kernel_tests_${level} PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  add_library(ingot_require_${level} OBJECT tests/require_level.cpp)
  target_compile_definitions(ingot_require_${level} PRIVATE INGOT_REQUIRED_LEVEL="${ingot_processor_${level}}")
  target_link_libraries(ingot_kernel_tests_${level} PRIVATE ingot_require_${level} ingot_kernels_${level} pthread)
  ingot_add_test(ingot_kernel_tests_${level})
  # Models link the library, so it cannot have sanitizers. These objects take its place.
  if(INGOT_SANITIZE)
    target_sources(ingot_kernel_tests_${level} PRIVATE $<TARGET_PROPERTY:ingot_kernels_${level},SOURCES>)
    target_compile_options(ingot_kernel_tests_${level} PRIVATE ${ingot_host_flags})
  endif()
endforeach()

# tests/fuzz. ingot_fuzz_quick runs on the ordinary objects, so it costs little to build, but has no coverage to
# guide it. ingot_fuzz has the parsers compiled again, with coverage and sanitizers, and is built only on request.
ingot_glob(sources tests/fuzz/*.cpp)
add_library(ingot_fuzz_harness OBJECT ${sources})
ingot_host_code(ingot_fuzz_harness)
set_property(SOURCE tests/fuzz/parsers.cpp PROPERTY COMPILE_OPTIONS -fsanitize-coverage=edge,inline-8bit-counters,pc-table)
add_executable(ingot_fuzz_quick)
target_link_options(ingot_fuzz_quick PRIVATE -fsanitize=fuzzer)

ingot_glob(sources compiler/frontends/pt2/*.cpp)
ingot_glob(onnx_sources compiler/frontends/onnx/*.cpp)
add_executable(ingot_fuzz EXCLUDE_FROM_ALL ${sources} ${onnx_sources} compiler/support/text.cpp compiler/toolchain/elf.cpp
               cmd/tensors/npy.cpp cmd/tensors/safetensors.cpp cmd/signature.cpp cmd/tensors/tensors.cpp runtime/safetensors.cpp
               runtime/tensors.cpp runtime/report.cpp)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(ingot_fuzz PRIVATE -O1 -fno-inline -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(ingot_fuzz PRIVATE ${sanitizers})
foreach(target ingot_fuzz ingot_fuzz_quick)
  target_link_libraries(${target} PRIVATE ingot_fuzz_harness ingot_commands ingot_runtime)
endforeach()

# What tests/lint.sh needs before it can run clang-tidy.
add_library(ingot_lint MODULE EXCLUDE_FROM_ALL tests/lint/own_code_only.cpp)
target_include_directories(ingot_lint SYSTEM PRIVATE ${llvm_prefix}/include)
add_dependencies(ingot_lint ingot_precompiled)

# tests/benchmarks measures the kernels beside the machine's ceilings. It is built only on request.
ingot_glob(sources tests/benchmarks/*.cpp)
foreach(level ${ingot_levels})
  set(target ingot_kernel_benchmark_${level})
  add_executable(${target} EXCLUDE_FROM_ALL ${sources} runtime/threads/thread_pool.cpp
                 runtime/machine/${ingot_folder_${ingot_host}}/features.cpp runtime/threads/processors.cpp)
  target_compile_options(${target} PRIVATE ${ingot_flags_${level}} -O2)
  target_link_libraries(${target} PRIVATE ingot_require_${level} ingot_kernels_${level} pthread dl)
endforeach()
