foreach(part IN ITEMS tokenizer chat dialects grammar)
  add_subdirectory(${part})
endforeach()
