quire_probe(tokenizer SOURCES probe.cpp LIBRARIES quire_tokenizer)
