quire_test(connectors SOURCES entry_test.cpp tiers_simulation_test.cpp LIBRARIES quire_engine)
target_sources(same_bits_suite PRIVATE restored_bits_test.cpp)
