include(XGrammar.cmake)
quire_library(grammar PUBLIC quire_tokenizer PRIVATE xgrammar)
