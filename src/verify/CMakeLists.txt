add_subdirectory(harness)
quire_library(verify PUBLIC quire_harness quire_engine)
