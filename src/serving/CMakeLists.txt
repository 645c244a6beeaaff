find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
quire_import_archives(yaml yaml-cpp)
quire_import_archives(zlib z)

include(plugins/Interface.cmake)

# The flags' syntax and the engine's own flags, which test programs link without the rest.
file(GLOB syntax_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} flags/syntax/*.cpp)
set(flag_sources ${syntax_sources} flags/engine_flags.cpp flags/kv_flags.cpp flags/rank_flags.cpp plugins/loader.cpp)
add_library(quire_flags STATIC ${flag_sources})
quire_expose_layer(quire_flags)
target_link_libraries(quire_flags PUBLIC quire_engine PRIVATE quire_plugin_interface quire_dialects CLI11::CLI11 archives::yaml)
set_source_files_properties(${syntax_sources} PROPERTIES COMPILE_OPTIONS -Os)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources ${flag_sources})
add_library(quire_serving STATIC ${sources})
target_link_libraries(quire_serving PUBLIC quire_flags quire_media quire_tokenizer quire_chat quire_dialects quire_grammar
                      PRIVATE OpenSSL::Crypto archives::zlib)
