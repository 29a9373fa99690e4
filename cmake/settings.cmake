# Flags and helpers that all targets share.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(INGOT_CCACHE ccache)
if(INGOT_CCACHE)
  # ccache asks for this sloppiness before it caches users of a precompiled header. `locale` lets pip's build share
  # the cache, although Python may set LC_CTYPE.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DEPEND=1 CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_ctime,include_file_mtime,locale ${INGOT_CCACHE})
endif()

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
add_link_options(-fuse-ld=lld -Wl,--gc-sections -Wl,--as-needed -Wl,--build-id=sha1)
set(ingot_compression -l:libz.a -l:libzstd.a)

# Relocating LLVM's tables would cost each run of a position-independent executable many milliseconds.
string(APPEND CMAKE_EXE_LINKER_FLAGS " -no-pie")

set(INGOT_SANITIZE "" CACHE STRING "Sanitizers for the compiler and the C++ tests, such as address,undefined")
set(ingot_host_flags -O1)
if(INGOT_SANITIZE)
  list(APPEND ingot_host_flags -gline-tables-only -fsanitize=${INGOT_SANITIZE} -fno-sanitize-recover=all)
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -fsanitize=${INGOT_SANITIZE}")
endif()

# Lists the sources that match, in subfolders too.
function(ingot_glob result pattern)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# CMake's own precompiled headers record the build folder. This one is read from standard input in /, so it
# is the same in every checkout, and ccache can share what is compiled with it.
set(ingot_pch ${PROJECT_BINARY_DIR}/precompiled.pch)
separate_arguments(user_flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
add_custom_command(
  OUTPUT ${ingot_pch}
  COMMAND ${CMAKE_CXX_COMPILER} ${user_flags} -std=c++20 -ffp-contract=off ${ingot_host_flags}
          -fpch-instantiate-templates -Xclang -fno-pch-timestamp -MD -MF ${ingot_pch}.d -MT ${ingot_pch}
          -x c++-header - -o ${ingot_pch} < ${PROJECT_SOURCE_DIR}/cmake/precompiled.h
  DEPENDS ${PROJECT_SOURCE_DIR}/cmake/precompiled.h
  DEPFILE ${ingot_pch}.d
  WORKING_DIRECTORY /
  COMMENT "Precompiling the standard headers")
add_custom_target(ingot_precompiled DEPENDS ${ingot_pch})

# For code that runs in the compiler's process, as opposed to a model's.
function(ingot_host_code target)
  target_compile_options(${target} PRIVATE ${ingot_host_flags} "SHELL:-include-pch precompiled.pch")
  target_compile_definitions(${target} PRIVATE INGOT_VERSION="${PROJECT_VERSION}")
  add_dependencies(${target} ingot_precompiled)
  get_target_property(sources ${target} SOURCES)
  set_property(SOURCE ${sources} APPEND PROPERTY OBJECT_DEPENDS ${ingot_pch})
endfunction()

add_library(ingot_fmt STATIC ${PROJECT_SOURCE_DIR}/cmake/fmt.cpp)
ingot_host_code(ingot_fmt)
