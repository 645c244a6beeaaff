quire_library(program PUBLIC quire_checkpoint)
