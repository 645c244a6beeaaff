# Defines the target `xgrammar` from its makers' source package, which pip downloads once into the user's cache.
set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_name xgrammar-${xgrammar_version})

set(cache_home "$ENV{XDG_CACHE_HOME}")
if(NOT cache_home)
  set(cache_home "$ENV{HOME}/.cache")
endif()
set(QUIRE_DOWNLOADS ${cache_home}/quire CACHE PATH "Holds ${xgrammar_name}.tar.gz; put it there to build offline")

function(quire_download_xgrammar)
  message(STATUS "Downloading ${xgrammar_name} into ${QUIRE_DOWNLOADS}")
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  # Debian's Python has pip only inside a virtual environment.
  set(venv ${PROJECT_BINARY_DIR}/pip)
  execute_process(COMMAND ${Python3_EXECUTABLE} -m venv ${venv} COMMAND_ERROR_IS_FATAL ANY)
  # pip runs the package's build back end to read its metadata, so it must check the hash first.
  file(WRITE ${venv}/requirements.txt "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  execute_process(COMMAND ${venv}/bin/python -m pip download --quiet --no-deps --no-binary xgrammar
                          --dest ${QUIRE_DOWNLOADS} --requirement ${venv}/requirements.txt COMMAND_ERROR_IS_FATAL ANY)
  file(REMOVE_RECURSE ${venv})
endfunction()

# It is unpacked inside the build folder so that its paths are relative, and ccache serves every clone.
set(xgrammar_root ${PROJECT_BINARY_DIR}/${xgrammar_name})
if(NOT EXISTS ${xgrammar_root}/unpacked)
  set(archive ${QUIRE_DOWNLOADS}/${xgrammar_name}.tar.gz)
  if(NOT EXISTS ${archive})
    quire_download_xgrammar()
  endif()
  file(SHA256 ${archive} digest)
  if(NOT digest STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "${archive} has SHA-256 ${digest}, not ${xgrammar_sha256}; delete it and configure again")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${PROJECT_BINARY_DIR})
  file(TOUCH ${xgrammar_root}/unpacked)
endif()

# Its own CMakeLists.txt forces link-time optimisation, -Werror and the Python bindings, so it is not used.
file(GLOB_RECURSE xgrammar_sources ${xgrammar_root}/cpp/*.cc)
list(FILTER xgrammar_sources EXCLUDE REGEX "/cpp/tvm_ffi/")
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_OPTIONS -w EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_root}/include ${xgrammar_root}/3rdparty/dlpack/include
                           PRIVATE ${xgrammar_root}/3rdparty/picojson)

# Its operator new and sized operator delete become those of work_budget.cpp, which can interrupt it.
add_custom_command(TARGET xgrammar POST_BUILD
                   COMMAND ${CMAKE_OBJCOPY} --redefine-sym _Znwm=quire_xgrammar_new
                           --redefine-sym _ZdlPvm=quire_xgrammar_delete $<TARGET_FILE:xgrammar>)
