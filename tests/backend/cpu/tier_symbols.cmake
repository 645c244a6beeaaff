# Fails if OBJECTS, which were compiled with TIER's flags, export a symbol from outside its namespace: the linker could
# give that copy to code that runs on any CPU.
execute_process(COMMAND ${NM} --extern-only --defined-only --demangle ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
if(NOT listing MATCHES "quire::cpu::${TIER}::")
  message(FATAL_ERROR "the ${TIER} tier exports nothing")
endif()
string(REGEX MATCHALL " [TW] [^\n]*" functions "${listing}")
list(FILTER functions EXCLUDE REGEX "quire::cpu::${TIER}::")
if(functions)
  message(FATAL_ERROR "the ${TIER} tier exports functions that other tiers may link to: ${functions}")
endif()
