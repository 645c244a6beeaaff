#include "backend/open.h"

#include <dlfcn.h>

#include <charconv>
#include <filesystem>

#include "backend/cpu/backend.h"
#include "backend/module.h"
#include "backend/nvidia_driver.h"
#include "base/error.h"
#include "base/log.h"
#include "base/modules/own_files.h"
#include "runtime/ranks/joint_backend.h"

namespace quire {
namespace {

constexpr AcceleratorBackend kAccelerators[] = {
    {"cuda", "CUDA", "an NVIDIA GPU", "libquire_cuda.so", why_no_nvidia_gpu},
};

Backend open_module(const AcceleratorBackend& kind, const BackendOptions& options, int index) {
  const auto path = module_path(kind.module);
  // The module is never unloaded: its objects and exceptions may outlive any scope here.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) fail(ErrorKind::not_found, "the {} module does not load: {}", kind.title, dlerror());
  const auto entry = reinterpret_cast<ModuleEntry>(dlsym(module, kModuleEntry));
  if (entry == nullptr) {
    fail(ErrorKind::internal, "{} is not Quire's {} module: {}", path.string(), kind.title, dlerror());
  }
  Backend backend;
  entry(options, index, log_line, backend);
  return backend;
}

// The N of "name:N", or 0 for "name".
std::optional<int> index_in(std::string_view device, std::string_view name) {
  if (device == name) return 0;
  if (!device.starts_with(std::string(name) + ':')) return std::nullopt;
  int index = -1;
  const char* end = device.data() + device.size();
  const bool is_number = std::from_chars(device.data() + name.size() + 1, end, index).ptr == end && index >= 0;
  return is_number ? std::optional(index) : std::nullopt;
}

Backend open_named(const BackendOptions& options) {
  std::string names = "auto, cpu";
  for (const AcceleratorBackend& kind : kAccelerators) {
    if (const auto index = index_in(options.device, kind.name)) return open_module(kind, options, *index);
    names += fmt::format(", {0}{1} {0}:N", kind.name, &kind == std::end(kAccelerators) - 1 ? " or" : ",");
  }
  fail("--device is '{}', but must be {}", options.device, names);
}

Backend open_best(const BackendOptions& options) {
  std::string absences;
  for (const AcceleratorBackend& kind : kAccelerators) {
    if (const std::optional<std::string> absence = kind.why_absent()) {
      absences.append(absences.empty() ? "" : ", and ").append(*absence);
      continue;
    }
    try {
      return open_module(kind, options, 0);
    } catch (const Error& error) {
      const bool is_installed = module_path(kind.module).is_absolute();
      if (is_installed || error.kind() != ErrorKind::not_found) {
        fail(error.kind() == ErrorKind::not_found ? ErrorKind::unsupported : error.kind(),
             "this machine has {} that Quire cannot use: {}. Mend that, or pass --device cpu", kind.hardware,
             error.what());
      }
      log_warning("using the CPU though this machine has {}, since this is Quire's build for CPUs alone: {}",
                  kind.hardware, error.what());
      return cpu::open(options);
    }
  }
  log_info("using the CPU, since {}", absences);
  return cpu::open(options);
}

Backend open_device(const BackendOptions& options) {
  const bool is_auto = options.device == "auto";
  if (options.device == "cpu" || (is_auto && !options.cpu_tier.empty())) {
    if (!options.kernel_level.empty()) fail("--kernel-level applies to a CUDA device, not to the CPU");
    return cpu::open(options);
  }
  if (!options.cpu_tier.empty()) fail("--cpu-tier applies to the CPU, but --device is {}", options.device);
  if (!is_auto) return open_named(options);
  // A kernel level asks for an accelerator.
  return options.kernel_level.empty() ? open_best(options) : open_module(kAccelerators[0], options, 0);
}

}  // namespace

std::span<const AcceleratorBackend> accelerator_backends() { return kAccelerators; }

Backend open_backend(const BackendOptions& options) {
  if (options.parallel.size() == 1) return open_device(options);
  BackendOptions own = options;
  if (options.parallel.ranks) {
    const int threads = threads_of_rank(*options.parallel.ranks);
    if (own.threads == 0) own.threads = threads;
  }
  return join_backends(open_device(own), options.parallel);
}

}  // namespace quire
