# The cases and their fp64 reference need no more than the runtime, so an emulator can run them too.
quire_library(harness RECURSE PUBLIC quire_runtime)
