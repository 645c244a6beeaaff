# The cases and their fp64 reference need no more than a backend's interface, so an emulator can run them too.
quire_library(harness PUBLIC quire_backend_interface)
