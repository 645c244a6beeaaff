# The source is C, and tests/install builds it so. Here it takes the C++ flags, and with them a lane's sanitizers.
set_source_files_properties(capi_test.c PROPERTIES LANGUAGE CXX)
add_executable(capi_test capi_test.c)
target_link_libraries(capi_test PRIVATE quire_shared Threads::Threads)
add_test(NAME capi COMMAND capi_test ${CMAKE_CURRENT_SOURCE_DIR}/models)
