find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
quire_import_archives(yaml yaml-cpp)
quire_import_archives(editline edit tinfo bsd md)

# The flags that choose and load a model, which test programs share.
set(flag_sources config_file.cpp flags.cpp flag_parser.cpp flag_syntax.cpp engine_flags.cpp rank_flags.cpp kv_flags.cpp)
add_library(quire_flags STATIC ${flag_sources})
quire_expose_layer(quire_flags)
target_link_libraries(quire_flags PUBLIC quire_engine PRIVATE CLI11::CLI11 archives::yaml)
set_source_files_properties(config_file.cpp flag_parser.cpp flag_syntax.cpp PROPERTIES COMPILE_OPTIONS -Os)

file(GLOB command_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM command_sources ${flag_sources} main.cpp)
# The C ABI links this too, for the flags, and takes only the objects that they need.
add_library(quire_commands STATIC ${command_sources})
target_link_libraries(quire_commands PUBLIC quire_flags quire_api PRIVATE CURL::libcurl quire_server quire_verify archives::editline)
set_source_files_properties(chat.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # Keeps libedit out of the C ABI.

add_executable(quire main.cpp)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(quire PRIVATE quire_commands)
