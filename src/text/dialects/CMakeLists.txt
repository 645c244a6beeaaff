quire_library(dialects RECURSE PUBLIC quire_tokenizer)
