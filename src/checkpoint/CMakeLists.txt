quire_library(checkpoint RECURSE PUBLIC quire_base)
