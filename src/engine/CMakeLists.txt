quire_library(engine PUBLIC quire_models quire_backend)
