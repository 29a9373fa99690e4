# The Python package, importable from python/ in the build folder. One build serves Python 3.11 and later,
# except free-threaded ones, which have no stable ABI.

find_package(Python3 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  message(STATUS "Python 3.11 or its headers are missing: the Python package is left out")
  return()
endif()

if(Python3_SOABI MATCHES "^cpython-[0-9]+t")
  if(SKBUILD)
    message(FATAL_ERROR "ingot does not work with a free-threaded Python: use a build with the GIL")
  endif()
  message(STATUS "${Python3_EXECUTABLE} is free-threaded: the Python package is left out")
  return()
endif()

set(package ${PROJECT_SOURCE_DIR}/runtime/python/ingot)
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${package} ${package}/*.py ${package}/*.pyi ${package}/*.typed)
foreach(name ${names})
  add_custom_command(OUTPUT python/ingot/${name} DEPENDS ${package}/${name}
                     COMMAND ${CMAKE_COMMAND} -E copy ${package}/${name} python/ingot/${name})
endforeach()
list(TRANSFORM names PREPEND python/ingot/)

ingot_glob(sources runtime/python/*.cpp)
add_library(ingot_native MODULE ${sources})
target_include_directories(ingot_native SYSTEM PRIVATE ${Python3_INCLUDE_DIRS})
target_compile_definitions(ingot_native PRIVATE Py_LIMITED_API=0x030B0000)
target_compile_options(ingot_native PRIVATE -O2 -fvisibility=hidden)
target_link_libraries(ingot_native PRIVATE dl pthread)
set_target_properties(ingot_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/ingot)

add_custom_target(ingot_python ALL DEPENDS ${names} ingot_native)
