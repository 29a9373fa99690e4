# With INGOT_SYSROOT, links the command and the Python module against that folder's older glibc. They are compiled
# as usual, and newer_glibc.cpp makes up the difference.

set(INGOT_SYSROOT "" CACHE PATH "A root with the oldest glibc that the installed programs must run on")

add_library(ingot_newer_glibc OBJECT EXCLUDE_FROM_ALL cmake/release/newer_glibc.cpp)
target_compile_options(ingot_newer_glibc PRIVATE -O1 -fPIC -fvisibility=hidden)

if(INGOT_SYSROOT)
  if(NOT has_cuda)
    message(FATAL_ERROR "A release must compile for CUDA too; point CUDA_HOME at its headers")
  endif()
  foreach(target ingot ingot_native)
    target_link_libraries(${target} PRIVATE ingot_newer_glibc)
    target_link_options(${target} PRIVATE -Wl,--sysroot=${INGOT_SYSROOT} -B${INGOT_SYSROOT}/usr/lib64
                        -L${INGOT_SYSROOT}/usr/lib64 -static-libstdc++ -Wl,--exclude-libs=ALL)
  endforeach()
  # The module shares its process's unwinder, which Python ends threads with.
  target_link_options(ingot PRIVATE -static-libgcc)
endif()
