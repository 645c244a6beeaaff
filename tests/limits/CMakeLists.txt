quire_test(chunking SOURCES chunking_test.cpp LIBRARIES quire_server)
quire_probe(growth SOURCES growth_probe.cpp LIBRARIES quire_api)

add_library(losable_device MODULE losable_device.cpp)
target_link_libraries(losable_device PRIVATE quire_cpu)
