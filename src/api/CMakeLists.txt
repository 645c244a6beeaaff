find_package(OpenSSL REQUIRED)
quire_library(api PUBLIC quire_engine quire_tokenizer quire_chat quire_dialects quire_grammar PRIVATE OpenSSL::Crypto)
set_source_files_properties(endpoints.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
