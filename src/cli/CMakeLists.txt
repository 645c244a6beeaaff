find_package(CLI11 REQUIRED)

# The flags that choose and load a model, which test programs share.
add_library(quire_flags STATIC flags.cpp flag_parser.cpp engine_flags.cpp)
quire_expose_layer(quire_flags)
target_link_libraries(quire_flags PUBLIC quire_engine PRIVATE CLI11::CLI11)
set_source_files_properties(flag_parser.cpp PROPERTIES COMPILE_OPTIONS -Os)

add_executable(quire main.cpp bench.cpp)
target_compile_definitions(quire PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(quire PRIVATE quire_flags)
