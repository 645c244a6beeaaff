add_library(quire_engine_fixtures STATIC random_checkpoint.cpp)
target_link_libraries(quire_engine_fixtures PUBLIC quire_verify)

quire_test(engine SOURCES stepper_simulation_test.cpp sharing_test.cpp speculation_test.cpp engine_test.cpp
           memory_sharing_test.cpp LIBRARIES quire_engine_fixtures)

# One suite, built for each backend.
add_library(same_bits_suite OBJECT same_bits_test.cpp same_bits_drafts_test.cpp same_bits_media_test.cpp)
target_link_libraries(same_bits_suite PUBLIC quire_engine_fixtures GTest::gmock)
quire_test(same_bits ARITHMETIC SOURCES same_bits_cpu.cpp LIBRARIES same_bits_suite)
quire_test(same_bits_gpu GPU SOURCES same_bits_gpu.cpp LIBRARIES same_bits_suite)

quire_probe(logits SOURCES logits_probe.cpp LIBRARIES quire_engine_fixtures quire_flags)
quire_probe(media_logits SOURCES media_logits_probe.cpp LIBRARIES quire_verify quire_flags)
quire_probe(draft_logits SOURCES drafters/draft_logits_probe.cpp LIBRARIES quire_serving quire_verify)

add_subdirectory(connectors)
add_subdirectory(ranks)
