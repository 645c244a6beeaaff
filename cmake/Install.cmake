# What `cmake --install` gives. The folders' names are fixed, since the files find one another by them
# (base/modules/own_files.h). The components `cpu`, `cuda` and `plugin` are the release archives, and `python` is the wheel.

# What a program that links libquire.a must link too.
set(quire_static_libraries curl crypto pcre2-8 xxhash stdc++ m)

include(CMakePackageConfigHelpers)
list(TRANSFORM quire_static_libraries PREPEND -l OUTPUT_VARIABLE quire_static_flags)
list(JOIN quire_static_flags " " quire_static_flags)
set(generated ${PROJECT_BINARY_DIR}/packaging)
configure_file(packaging/quire.pc.in ${generated}/quire.pc @ONLY)
configure_file(packaging/quire-config.cmake.in ${generated}/quire-config.cmake @ONLY)
write_basic_package_version_file(${generated}/quire-config-version.cmake COMPATIBILITY AnyNewerVersion)

# Debian's copyright files for each library that the build names, and for what libedit brings with it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/packages/build.txt)
file(STRINGS scripts/packages/build.txt licensed_packages REGEX "^(lib|node-|nlohmann|zlib)")
list(REMOVE_ITEM licensed_packages libgmock-dev libgtest-dev)
list(APPEND licensed_packages libbsd-dev libmd-dev libncurses-dev)

function(quire_install_licences folder)
  install(FILES LICENSE DESTINATION ${folder} ${ARGN})
  set(folder ${folder}/third-party)
  get_directory_property(xgrammar DIRECTORY src/text/grammar DEFINITION xgrammar_root)
  install(FILES ${xgrammar}/LICENSE ${xgrammar}/NOTICE DESTINATION ${folder}/xgrammar ${ARGN})
  install(FILES ${generated}/picojson.txt DESTINATION ${folder}/xgrammar ${ARGN})
  # picojson's licence is the comment that opens its header.
  file(READ ${xgrammar}/3rdparty/picojson/picojson.h opening LIMIT 4096)
  string(FIND "${opening}" "*/" end)
  string(SUBSTRING "${opening}" 0 ${end} opening)
  file(CONFIGURE OUTPUT ${generated}/picojson.txt CONTENT "@opening@*/\n" @ONLY)

  # They are absent on other distributions. Those files leave the commonest texts to common-licenses.
  foreach(package IN LISTS licensed_packages)
    file(REAL_PATH /usr/share/doc/${package}/copyright copyright)
    install(FILES ${copyright} DESTINATION ${folder} RENAME ${package}.txt OPTIONAL ${ARGN})
  endforeach()
  install(DIRECTORY /usr/share/common-licenses DESTINATION ${folder} OPTIONAL ${ARGN})
endfunction()

# The CUDA module holds NVIDIA's runtime.
function(quire_install_cuda root licences)
  if(TARGET quire_cuda)
    install(TARGETS quire_cuda LIBRARY DESTINATION ${root}lib ${ARGN})
    install(FILES packaging/cuda-notice.txt DESTINATION ${licences}/third-party RENAME cuda.txt ${ARGN})
  endif()
endfunction()

# The command, the library and the other modules.
function(quire_install_programs root)
  install(TARGETS quire RUNTIME DESTINATION ${root}bin ${ARGN})
  install(TARGETS quire_shared LIBRARY DESTINATION ${root}lib NAMELINK_SKIP ${ARGN})
  if(TARGET quire_mpi)
    install(TARGETS quire_mpi LIBRARY DESTINATION ${root}lib ${ARGN})
  endif()
endfunction()

# A module keeps the path to the toolkit that it was linked with, and looks beside itself first.
foreach(module IN ITEMS quire_cuda quire_mpi)
  if(TARGET ${module})
    set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endforeach()
# In a wheel the module is in quire/lib, and the packages of the `cuda` extra are under nvidia/.
if(TARGET quire_cuda)
  set_property(TARGET quire_cuda APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/nccl/lib)
endif()

quire_install_programs("" COMPONENT cpu)
quire_install_licences(share/doc/quire COMPONENT cpu)
install(TARGETS quire_shared LIBRARY DESTINATION lib NAMELINK_ONLY COMPONENT cpu)
install(FILES ${PROJECT_BINARY_DIR}/libquire.a DESTINATION lib COMPONENT cpu)
install(FILES include/quire.h DESTINATION include COMPONENT cpu)
install(FILES ${generated}/quire-config.cmake ${generated}/quire-config-version.cmake DESTINATION lib/cmake/quire
        COMPONENT cpu)
install(FILES ${PROJECT_BINARY_DIR}/libquire_plugin.a DESTINATION lib COMPONENT plugin)
install(FILES packaging/plugin.map DESTINATION lib/cmake/quire COMPONENT plugin)
install(FILES src/serving/plugins/plugin.h DESTINATION include/quire COMPONENT plugin)
get_target_property(plugin_headers quire_plugin_interface HEADERS)
foreach(header IN LISTS plugin_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES src/${header} DESTINATION include/quire/${folder} COMPONENT plugin)
endforeach()
install(FILES ${generated}/quire.pc DESTINATION lib/pkgconfig COMPONENT cpu)
install(FILES packaging/quire.service DESTINATION lib/systemd/system COMPONENT cpu)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md DESTINATION share/doc/quire COMPONENT cpu)
install(DIRECTORY docs examples DESTINATION share/doc/quire COMPONENT cpu PATTERN __pycache__ EXCLUDE)
quire_install_cuda("" share/doc/quire COMPONENT cuda)

set(wheel COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY python/quire DESTINATION . ${wheel} PATTERN __pycache__ EXCLUDE)
quire_install_programs(quire/ ${wheel})
quire_install_licences(quire/licences ${wheel})
quire_install_cuda(quire/ quire/licences ${wheel})
