# quire_plugin_interface is plugin_interface() of plugin.h, which both Quire and every plugin link. Its property HEADERS
# lists, from src/, the other headers that are installed for plugins. As a script, this file writes that function.
if(CMAKE_SCRIPT_MODE_FILE)
  set(digests)
  foreach(header IN LISTS HEADERS)
    file(SHA256 ${header} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(SHA256 digest ${digests})
  string(SUBSTRING ${digest} 0 12 digest)
  file(WRITE ${OUTPUT} "namespace quire {\nconst char* plugin_interface() { "
                       "return \"quire-plugin-interface: ${VERSION} (headers ${digest})\"; }\n}\n")
  return()
endif()

block()
  set(root ${PROJECT_SOURCE_DIR}/src)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${root} ${root}/base/*.h ${root}/checkpoint/*.h
       ${root}/program/*.h ${root}/models/*.h)
  list(APPEND headers text/dialects/records.h)
  list(TRANSFORM headers PREPEND ${root}/ OUTPUT_VARIABLE paths)
  list(APPEND paths ${CMAKE_CURRENT_LIST_DIR}/plugin.h)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/plugin_interface.cc)
  add_custom_command(
    OUTPUT ${source}
    COMMAND ${CMAKE_COMMAND} "-DHEADERS=${paths}" -DVERSION=${PROJECT_VERSION} -DOUTPUT=${source} -P
            ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${paths} ${CMAKE_CURRENT_LIST_FILE}
    VERBATIM)
  add_library(quire_plugin_interface STATIC ${source})
  set_target_properties(quire_plugin_interface PROPERTIES HEADERS "${headers}" EXPORT_COMPILE_COMMANDS OFF)
endblock()
