foreach(part IN ITEMS tokenizer jinja chat dialects grammar)
  add_subdirectory(${part})
endforeach()
