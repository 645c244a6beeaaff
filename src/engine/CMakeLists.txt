pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
quire_library(engine RECURSE PUBLIC quire_models quire_backend PRIVATE PkgConfig::xxhash ${CMAKE_DL_LIBS})
