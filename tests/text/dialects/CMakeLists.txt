quire_probe(dialect SOURCES dialect_probe.cpp LIBRARIES quire_dialects)
