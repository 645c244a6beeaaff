// A host may exit while an engine or another caller is at work, so the library's statics, with XGrammar's and spdlog's,
// are never destroyed. The compiler registers their destructors through this function. Both libraries keep the name
// local, so the host's own statics are not affected.
extern "C" int __cxa_atexit(void (*)(void*), void*, void*) noexcept { return 0; }
