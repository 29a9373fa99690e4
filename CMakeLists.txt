cmake_minimum_required(VERSION 3.22)

# The prebuilt runtime and kernels must come from the same Clang that ingot embeds.
if(NOT CMAKE_CXX_COMPILER)
  find_program(CMAKE_CXX_COMPILER clang++-19)
  if(NOT CMAKE_CXX_COMPILER)
    message(FATAL_ERROR "clang++-19 is missing; cmake/install-dependencies.sh installs it")
  endif()
endif()

project(ingot VERSION 0.1.0 LANGUAGES CXX)

include(cmake/settings.cmake)
include(cmake/prebuilt.cmake)
include(cmake/llvm.cmake)

# One library for each folder of the compiler. Each uses only those before it.
set(below ingot_fmt)
foreach(layer support expr graph ops frontends passes schedule codegen toolchain targets driver)
  ingot_glob(sources compiler/${layer}/*.cpp)
  add_library(ingot_${layer} STATIC ${sources})
  target_link_libraries(ingot_${layer} PUBLIC ${below})
  ingot_host_code(ingot_${layer})
  set(below ingot_${layer})
endforeach()
target_link_libraries(ingot_support PUBLIC ${ingot_compression} -l:libcrypto.a pthread dl)
target_link_libraries(ingot_toolchain PRIVATE ingot_llvm)
ingot_embed_prebuilt(ingot_toolchain)

ingot_glob(sources cmd/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(ingot_commands STATIC ${sources})
target_link_libraries(ingot_commands PUBLIC ingot_driver)
ingot_host_code(ingot_commands)

add_executable(ingot cmd/main.cpp)
target_link_libraries(ingot PRIVATE ingot_commands)
ingot_host_code(ingot)

include(cmake/python.cmake)
include(cmake/release/portable.cmake)
include(cmake/install.cmake)

option(INGOT_TESTS "Build the C++ tests" ON)
if(INGOT_TESTS)
  include(cmake/tests.cmake)
endif()
