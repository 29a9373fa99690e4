# What find_package(ingot) loads from an installation, wherever that has been moved to.
#
#   ingot::compiler    the `ingot` command
#   ingot::host        ingot.h, ingot.hpp and dlopen, for a program that loads models
#   ingot_add_model()  a build rule and a smoke test for one model

if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "ingot's CMake package needs CMake 3.20 or later")
endif()

if(NOT TARGET ingot::compiler)
  get_filename_component(_ingot_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_executable(ingot::compiler IMPORTED)
  set_target_properties(ingot::compiler PROPERTIES IMPORTED_LOCATION "${_ingot_prefix}/bin/ingot")
  add_library(ingot::host INTERFACE IMPORTED)
  set_target_properties(ingot::host PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_ingot_prefix}/include"
                                               INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  unset(_ingot_prefix)
endif()

# ingot_add_model(<target> SOURCES [<entry>=]<model.pt2>...
#                 [OUTPUT <file>] [OPTIONS <flag>...] [DEPENDS <file or target>...]
#                 [NO_TEST | [INPUT <file>...] [EXPECT <file>...] [TEST_OPTIONS <flag>...]])
#
# The library's path is left in <target>_LIBRARY and in the target's property INGOT_LIBRARY.
function(ingot_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg NO_TEST OUTPUT "SOURCES;OPTIONS;DEPENDS;INPUT;EXPECT;TEST_OPTIONS")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "Expected ingot_add_model(${target} SOURCES <model.pt2>...), but got: ${ARGN}")
  endif()
  if(NOT arg_OUTPUT)
    set(arg_OUTPUT "${target}.so")
  endif()
  cmake_path(ABSOLUTE_PATH arg_OUTPUT BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  cmake_path(GET arg_OUTPUT PARENT_PATH folder)

  set(programs "")
  set(archives "")
  foreach(source IN LISTS arg_SOURCES)
    string(REGEX MATCH "^([A-Za-z_][A-Za-z0-9_]*=)?(.*)$" ignored "${source}")
    set(archive "${CMAKE_MATCH_2}")
    cmake_path(ABSOLUTE_PATH archive)
    list(APPEND programs "${CMAKE_MATCH_1}${archive}")
    list(APPEND archives "${archive}")
  endforeach()

  add_custom_command(
    OUTPUT "${arg_OUTPUT}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND ingot::compiler compile ${programs} -o "${arg_OUTPUT}" ${arg_OPTIONS}
    DEPENDS ${archives} "$<TARGET_FILE:ingot::compiler>" ${arg_DEPENDS}
    COMMENT "Compiling the model ${target}"
    VERBATIM)
  add_custom_target(${target} ALL DEPENDS "${arg_OUTPUT}")
  set_target_properties(${target} PROPERTIES INGOT_LIBRARY "${arg_OUTPUT}")
  set(${target}_LIBRARY "${arg_OUTPUT}" PARENT_SCOPE)
  if(arg_NO_TEST)
    return()
  endif()

  list(LENGTH archives count)
  if(NOT arg_INPUT AND count EQUAL 1)
    set(arg_INPUT "${archives}")  # Its sample inputs.
  endif()
  list(TRANSFORM arg_INPUT PREPEND --input=)
  list(TRANSFORM arg_EXPECT PREPEND --expect=)
  add_test(NAME ${target}.smoke COMMAND ingot::compiler run "${arg_OUTPUT}" ${arg_INPUT} ${arg_EXPECT}
           ${arg_TEST_OPTIONS} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  # 77 says that this machine's hardware cannot run the model.
  set_tests_properties(${target}.smoke PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
