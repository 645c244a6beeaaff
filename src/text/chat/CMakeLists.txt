quire_library(chat PUBLIC quire_checkpoint PRIVATE quire_jinja)
