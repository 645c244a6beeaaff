quire_probe(grammar SOURCES probe.cpp LIBRARIES quire_grammar)
