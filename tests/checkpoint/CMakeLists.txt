quire_test(checkpoint SOURCES encoding_test.cpp malformed_test.cpp LIBRARIES quire_checkpoint)
quire_probe(checkpoint SOURCES checkpoint_probe.cpp LIBRARIES quire_checkpoint)
