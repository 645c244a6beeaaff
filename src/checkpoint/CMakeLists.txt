quire_library(checkpoint RECURSE PUBLIC quire_base)

# These run over every weight at load, and need the vectoriser.
set_source_files_properties(encoding.cpp PROPERTIES COMPILE_OPTIONS -O3)
