# Builds the product's own code under a sanitizer. All else keeps the release preset's flags, so ccache serves it:
# the tests, XGrammar, and the vector kernels, whose buffers are carved from mappings that a sanitizer cannot see into.
set(QUIRE_SANITIZER "" CACHE STRING "address (with undefined behaviour) or thread")
if(NOT QUIRE_SANITIZER)
  return()
endif()

if(QUIRE_SANITIZER STREQUAL address)
  # A check at every pointer's use doubles the build's time, and AddressSanitizer finds those faults anyway.
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize=vptr,null,alignment,pointer-overflow,object-size
                      -fno-sanitize-recover=all)
  set(sanitized_layers ${QUIRE_LAYERS})
elseif(QUIRE_SANITIZER STREQUAL thread)
  set(sanitizer_flags -fsanitize=thread)
  set(sanitized_layers base backend engine verify api server capi)  # Those whose objects threads share.
else()
  message(FATAL_ERROR "QUIRE_SANITIZER is ${QUIRE_SANITIZER}, but must be address or thread")
endif()
add_link_options(${sanitizer_flags})

function(quire_sanitize_layers)
  quire_layer_libraries(libraries ${sanitized_layers})
  quire_group_sources(${libraries})
  foreach(library IN LISTS libraries)
    target_compile_options(${library} PRIVATE -O0 -g1 -w ${sanitizer_flags})
  endforeach()
endfunction()
cmake_language(DEFER CALL quire_sanitize_layers)
