file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(quire_capi OBJECT ${sources})
quire_expose_layer(quire_capi)
target_include_directories(quire_capi PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(quire_capi PRIVATE quire_api)
set_source_files_properties(boundary.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")

# The soname's number would change only if the ABI broke. The library stays loaded, as its modules do.
add_library(quire_shared SHARED $<TARGET_OBJECTS:quire_capi>)
set_target_properties(quire_shared PROPERTIES OUTPUT_NAME quire SOVERSION 1
                                              LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(quire_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(quire_shared PRIVATE quire_api)
target_link_options(quire_shared PRIVATE LINKER:--no-undefined,--as-needed,-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Adds the static libraries that `item` is or links to the list `archives`, and the targets among them to `seen`.
function(quire_collect_archives item)
  string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" item "${item}")
  if(item MATCHES "\\.a$")
    list(APPEND archives ${item})
  elseif(TARGET ${item} AND NOT item IN_LIST seen)
    list(APPEND seen ${item})
    get_target_property(type ${item} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND archives $<TARGET_FILE:${item}>)
    endif()
    get_property(linked TARGET ${item} PROPERTY INTERFACE_LINK_LIBRARIES)
    foreach(next IN LISTS linked)
      quire_collect_archives("${next}")
    endforeach()
  endif()
  return(PROPAGATE archives seen)
endfunction()

# libquire.a is one object that holds all it needs of those, with no global name but the header's. So it cannot clash
# with a program's own fmt or spdlog. objcopy can hide a GNU unique symbol only once it is weak.
quire_collect_archives(quire_api)
list(REMOVE_DUPLICATES archives)
set(archive ${PROJECT_BINARY_DIR}/libquire.a)
add_custom_command(
  OUTPUT ${archive}
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o quire.o $<TARGET_OBJECTS:quire_capi> --start-group ${archives}
          --end-group
  COMMAND ${CMAKE_NM} --defined-only quire.o | sed -n "s/.* u //p" > unique.txt
  COMMAND ${CMAKE_OBJCOPY} --weaken-symbols=unique.txt quire.o
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=quire_* --localize-hidden --strip-unneeded quire.o
  COMMAND ${CMAKE_COMMAND} -E rm -f ${archive}
  COMMAND ${CMAKE_AR} rcsD ${archive} quire.o
  DEPENDS $<TARGET_OBJECTS:quire_capi> ${archives}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(quire_static ALL DEPENDS ${archive})
add_dependencies(quire_static quire_capi)

# libquire_plugin.a is the archives of `models` and of all below it as they are, so a plugin's link takes only the
# members that it needs, and nothing is compiled twice.
set(archives)
set(seen)
quire_collect_archives(quire_plugin_interface)
quire_collect_archives(quire_models)
list(REMOVE_DUPLICATES archives)
# ar's scripts cannot quote a path, so it works on copies.
list(TRANSFORM archives REPLACE ".+" "addlib $<PATH:GET_FILENAME,\\0>\n" OUTPUT_VARIABLE members)
string(JOIN "" script "create libquire_plugin.a\n" ${members} "save\nend\n")
file(GENERATE OUTPUT plugin.mri CONTENT "${script}")
set(archive ${PROJECT_BINARY_DIR}/libquire_plugin.a)
add_custom_command(
  OUTPUT ${archive}
  COMMAND ${CMAKE_COMMAND} -E copy ${archives} .
  COMMAND ${CMAKE_AR} -M < plugin.mri
  COMMAND ${CMAKE_OBJCOPY} --enable-deterministic-archives --strip-debug libquire_plugin.a ${archive}
  DEPENDS ${archives}
  VERBATIM)
add_custom_target(quire_plugin ALL DEPENDS ${archive})
