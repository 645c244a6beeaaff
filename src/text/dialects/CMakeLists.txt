quire_library(dialects PUBLIC quire_tokenizer)
