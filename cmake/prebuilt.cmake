# The code that is linked into models, and its embedding in the compiler.

set(ingot_model_flags -fPIC -fno-exceptions -fno-rtti -fno-threadsafe-statics -fvisibility=hidden
    -ffunction-sections -fdata-sections -fno-stack-protector -U_FORTIFY_SOURCE -fno-math-errno)

# The architectures, their folders of sources, and their levels. compiler/targets/cpu/machines.cpp has the same.
set(ingot_folder_x86_64 x86)
set(ingot_folder_aarch64 arm)
set(ingot_flags_x86_64 --target=x86_64-linux-gnu -march=x86-64)
set(ingot_flags_aarch64 --target=aarch64-linux-gnu -mtune=neoverse-v1 -fsigned-char -mno-outline-atomics)
set(ingot_levels_x86_64 v3 v4)
set(ingot_levels_aarch64 neon)
set(ingot_flags_v3 -O3 --target=x86_64-linux-gnu -march=x86-64-v3 -DINGOT_LEVEL=v3)
set(ingot_flags_v4 -O3 --target=x86_64-linux-gnu -march=x86-64-v4 -mprefer-vector-width=512 -DINGOT_LEVEL=v4)
set(ingot_flags_neon -O3 ${ingot_flags_aarch64} -DINGOT_LEVEL=neon)
set(ingot_processor_v3 x86-64-v3)
set(ingot_processor_v4 x86-64-v4)
set(ingot_processor_neon generic)
set(ingot_host ${CMAKE_SYSTEM_PROCESSOR})
set(ingot_levels ${ingot_levels_${ingot_host}})
# Code for x86-64 calls the compiler's builtins, which an Arm builder has only for itself.
set(ingot_architectures ${ingot_host} aarch64)
list(REMOVE_DUPLICATES ingot_architectures)

function(ingot_prebuilt target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;FLAGS")
  add_library(${target} STATIC ${arg_SOURCES})
  target_compile_options(${target} PRIVATE ${ingot_model_flags} ${arg_FLAGS})
  set_property(GLOBAL APPEND PROPERTY ingot_built_files lib${target}.a)
endfunction()

# Leaves the folders of other architectures out of the list `name`.
function(ingot_keep_sources_of architecture name)
  set(others x86_64 aarch64)
  list(REMOVE_ITEM others ${architecture})
  foreach(other ${others})
    list(FILTER ${name} EXCLUDE REGEX "/${ingot_folder_${other}}/[^/]*$")
  endforeach()
  set(${name} ${${name}} PARENT_SCOPE)
endfunction()

# Builds a library with the names and symbol versions that runtime/link/glibc.txt gives it, and no code.
function(ingot_glibc_stub architecture library)
  set(list ${PROJECT_SOURCE_DIR}/runtime/link/glibc.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
  file(STRINGS ${list} lines REGEX "^${library} ")
  foreach(line ${lines})
    separate_arguments(names UNIX_COMMAND ${line})
    list(POP_FRONT names ignored version)
    string(REPLACE GLIBC_ "" number ${version})
    if(architecture STREQUAL aarch64 AND number VERSION_LESS 2.17)
      set(version GLIBC_2.17)
    endif()
    list(APPEND versions "${version} {}")
    foreach(name ${names})
      string(APPEND assembly ".globl ${name}\n.type ${name}, @function\n"
             ".symver ${name}, ${name}@@@${version}\n${name}: ret\n")
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES versions)
  set(stub stubs/${architecture}_${library})
  file(GENERATE OUTPUT ${stub}.s CONTENT "${assembly}")
  file(GENERATE OUTPUT ${stub}.map CONTENT "${versions};\n")
  add_custom_command(
    OUTPUT ${stub}
    COMMAND ${CMAKE_CXX_COMPILER} --target=${architecture}-linux-gnu -fuse-ld=lld -shared -nostdlib -s
            -Wl,-soname,${library} -Wl,--version-script,${stub}.map ${stub}.s -o ${stub}
    DEPENDS ${PROJECT_BINARY_DIR}/${stub}.s ${PROJECT_BINARY_DIR}/${stub}.map)
  set_property(GLOBAL APPEND PROPERTY ingot_built_files ${stub})
endfunction()

foreach(architecture ${ingot_architectures})
  foreach(library libc.so.6 libm.so.6 libpthread.so.0 libdl.so.2)
    ingot_glibc_stub(${architecture} ${library})
  endforeach()
  set(flags -O2 ${ingot_flags_${architecture}})
  ingot_prebuilt(ingot_startup_${architecture} SOURCES runtime/link/startup.cpp FLAGS ${flags})
  file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp runtime/threads/*.cpp
       runtime/machine/${ingot_folder_${architecture}}/*.cpp)
  ingot_prebuilt(ingot_runtime_${architecture} SOURCES ${sources} FLAGS ${flags})
endforeach()
add_library(ingot_runtime ALIAS ingot_runtime_${ingot_host})

find_path(INGOT_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
# An older or partial toolkit must not break the build for the CPU.
if(INGOT_CUDA_INCLUDE AND EXISTS ${INGOT_CUDA_INCLUDE}/cublasLt.h)
  file(STRINGS ${INGOT_CUDA_INCLUDE}/cuda.h has_cuda REGEX "^#define CUDA_VERSION (120[4-9]|13[0-9][0-9])[0-9]")
endif()
if(has_cuda)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS runtime/cuda/*.cpp)
  ingot_prebuilt(ingot_runtime_cuda SOURCES ${sources} FLAGS -O2 ${ingot_flags_${ingot_host}})
  target_include_directories(ingot_runtime_cuda SYSTEM PRIVATE ${INGOT_CUDA_INCLUDE})
else()
  message(STATUS "The headers of CUDA 12.4 to 13, with cuBLAS's, are missing: this ingot will compile for the CPU only")
endif()

file(GLOB_RECURSE headers CONFIGURE_DEPENDS kernels/*.h runtime/program.h)
list(FILTER headers EXCLUDE REGEX "/kernels/cuda/")
function(ingot_kernels architecture level)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)
  ingot_keep_sources_of(${architecture} sources)
  ingot_prebuilt(ingot_kernels_${level} SOURCES ${sources} FLAGS ${ingot_flags_${level}})

  # compiler/toolchain/frontend.cpp loads this with the same flags, and the repository's root as "/".
  set(flags ${PROJECT_SOURCE_DIR}/compiler/toolchain/clang_flags.txt)
  add_custom_command(
    OUTPUT kernels_${level}.pch
    COMMAND ${CMAKE_CXX_COMPILER} -cc1 @${flags} -triple ${architecture}-unknown-linux-gnu
            -target-cpu ${ingot_processor_${level}} -DINGOT_LEVEL=${level}
            -I${PROJECT_SOURCE_DIR} -isysroot ${PROJECT_SOURCE_DIR} -relocatable-pch -fno-pch-timestamp
            -fpch-instantiate-templates -emit-pch -x c++-header ${PROJECT_SOURCE_DIR}/kernels/cpu/precompiled.h
            -o kernels_${level}.pch
    DEPENDS ${flags} ${headers})
  set_property(GLOBAL APPEND PROPERTY ingot_built_files kernels_${level}.pch)
endfunction()

foreach(architecture ${ingot_architectures})
  foreach(level ${ingot_levels_${architecture}})
    ingot_kernels(${architecture} ${level})
  endforeach()
endforeach()

# Adds the table that compiler/toolchain/embedded.cpp reads: rows of name, begin and end.
function(ingot_embed_prebuilt target)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
       kernels/*.h runtime/program.h runtime/cuda/*.h compiler/toolchain/clang_flags.txt cmd/report/page/*)
  list(TRANSFORM names PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE paths)

  get_property(built GLOBAL PROPERTY ingot_built_files)
  foreach(file ${built})
    cmake_path(GET file FILENAME name)
    list(APPEND names ${name})
    list(APPEND paths ${PROJECT_BINARY_DIR}/${file})
  endforeach()

  execute_process(COMMAND ${CMAKE_CXX_COMPILER} --rtlib=compiler-rt -print-libgcc-file-name
                  OUTPUT_VARIABLE builtins OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND names builtins_${ingot_host}.a)
  list(APPEND paths ${builtins})

  set(assembly [[
.macro embed name, path
  .pushsection .rodata
1: .asciz "\name"
  .balign 64
2: .incbin "\path"
3: .byte 0
  .popsection
  .quad 1b, 2b, 3b
.endm
.section .note.GNU-stack, "", @progbits
.section .data.rel.ro, "aw"
.balign 8
.globl ingot_embedded_rows
ingot_embedded_rows:
]])
  foreach(name path IN ZIP_LISTS names paths)
    string(APPEND assembly "embed \"${name}\", \"${path}\"\n")
  endforeach()
  file(GENERATE OUTPUT embedded.s CONTENT "${assembly}.quad 0, 0, 0\n")
  add_custom_command(
    OUTPUT embedded.o
    COMMAND ${CMAKE_CXX_COMPILER} -c embedded.s -o embedded.o
    DEPENDS ${PROJECT_BINARY_DIR}/embedded.s ${paths}
    COMMENT "Embedding the runtime and the kernels")
  target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/embedded.o)
endfunction()
