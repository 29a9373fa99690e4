# What goes into the wheel, or into an installation and the tarball.

set(headers runtime/include/ingot.h runtime/include/ingot.hpp)

# Of what is linked into the command, where Debian's packages keep them.
function(ingot_install_licences folder)
  foreach(package llvm-19 libcli11-dev libfmt-dev libprotozero-dev libspdlog-dev libssl-dev libxxhash-dev libzstd-dev
          nlohmann-json3-dev zlib1g-dev libstdc++6)
    file(REAL_PATH /usr/share/doc/${package}/copyright text)
    install(FILES ${text} DESTINATION ${folder} RENAME ${package}.txt OPTIONAL)
  endforeach()
endfunction()

if(SKBUILD)
  if(NOT TARGET ingot_native)
    message(FATAL_ERROR "The wheel needs Python's headers; cmake/install-dependencies.sh installs them")
  endif()
  install(TARGETS ingot DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS ingot_native DESTINATION ingot)
  install(DIRECTORY runtime/python/ingot DESTINATION . PATTERN __pycache__ EXCLUDE)
  install(FILES ${headers} DESTINATION ingot/include)
  ingot_install_licences(ingot/licences)
  return()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ingot-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS ingot DESTINATION bin)
install(FILES ${headers} DESTINATION include)
install(FILES cmake/ingot-config.cmake ${PROJECT_BINARY_DIR}/ingot-config-version.cmake
        DESTINATION lib/cmake/ingot)
install(FILES LICENSE DESTINATION share/doc/ingot)
ingot_install_licences(share/doc/ingot/licences)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME ingot-${PROJECT_VERSION}-linux-${ingot_host})
set(CPACK_STRIP_FILES ON)
include(CPack)
