pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
quire_library(engine RECURSE PUBLIC quire_models quire_backend PRIVATE PkgConfig::xxhash ${CMAKE_DL_LIBS})

# It runs over every weight that a DoRA adapter changes, and needs the vectoriser.
set_source_files_properties(adapters/base_weights.cpp PROPERTIES COMPILE_OPTIONS -O3)
