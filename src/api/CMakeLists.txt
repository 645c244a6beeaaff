find_package(CURL 7.85 REQUIRED)
quire_library(api RECURSE PUBLIC quire_serving PRIVATE CURL::libcurl)
set_source_files_properties(endpoints.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
