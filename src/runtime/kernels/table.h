#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "program/program.h"
#include "runtime/compiler.h"
#include "runtime/kernels/batch_view.h"

// A backend lists its kernels in one table, and the runtime chooses among them.
namespace quire {

class KernelBuilder;
class KernelTarget;

// Runs a kernel, or enqueues it. The argument is the base of the backend's own ForwardPass.
using Launch = std::function<void(const BatchView&)>;

struct KernelRow {
  std::string name;
  std::string_view op;  // The kName of the first op that it runs.
  int priority = 0;
  std::string_view note;  // What it needs and how it computes, for the log.

  // How many of the first ops it would run as one kernel, or 0. This depends on its arguments alone. Nothing has an
  // address yet.
  std::function<size_t(std::span<const Op>, const Program&, const KernelTarget&)> match;
  // See KernelBuilder. The result copies what it needs, since the program may be gone when it runs.
  std::function<Launch(std::span<const Op>, KernelBuilder&)> build;

  // Values that only its own ops write and read never reach the arena, and get no space there.
  bool fuses = false;
};

// All that the choice of kernels and their memory may depend on, for one device. It touches no device, so tests can
// make up any.
class KernelTarget {
 public:
  virtual ~KernelTarget() = default;

  virtual std::string name() const = 0;  // For errors.
  virtual std::span<const KernelRow> kernels() const = 0;
  // What one page's tokens take in a cache. A multiple of 64.
  virtual size_t page_bytes(const CacheInfo& cache) const = 0;
  // What each piece of one of Program::states takes. A kernel may keep more there than the state's own numbers.
  virtual size_t piece_bytes(const Program& program, int state) const {
    return sizeof(float) * static_cast<size_t>(program.state(state).piece_floats);
  }
  // Device memory that is neither the arena nor any kernel's: for batches, sampling and the driver.
  virtual size_t overhead_bytes(const Program& program, const CompileOptions& options, int state_pages) const = 0;
};

struct KernelLabel {
  std::string name;
  int priority = 0;
  std::string_view note;
};

// Makes rows from functions that take a backend's own types. `Target` is its KernelTarget, with a member
// `capabilities`, and `Pass` is what it derives from BatchView.
template <typename Target, typename Pass>
struct KernelTableOf {
  // A kernel for one op: accepts(op, program, capabilities), and build(op, builder), whose result is called with a
  // Pass.
  template <typename TypedOp, typename Accepts, typename Build>
  void add(KernelLabel label, Accepts accepts, Build build) {
    add_span<TypedOp>(
        std::move(label),
        [accepts](std::span<const Op> ops, const Program& program, const auto& capabilities) -> size_t {
          return accepts(std::get<TypedOp>(ops.front()), program, capabilities) ? 1 : 0;
        },
        [build](std::span<const Op> ops, KernelBuilder& builder) {
          return build(std::get<TypedOp>(ops.front()), builder);
        });
  }

  // A kernel for a run of ops that starts with a FirstOp. The functions take the ops, as those of a KernelRow do.
  template <typename FirstOp, typename Match, typename Build>
  KernelRow& add_span(KernelLabel label, Match match, Build build) {
    KernelRow& row = rows.emplace_back(KernelRow{std::move(label.name), FirstOp::kName, label.priority, label.note});
    row.match = [match](std::span<const Op> ops, const Program& program, const KernelTarget& target) -> size_t {
      return match(ops, program, static_cast<const Target&>(target).capabilities);
    };
    row.build = [build](std::span<const Op> ops, KernelBuilder& builder) -> Launch {
      return [run = build(ops, builder)](const BatchView& view) { run(static_cast<const Pass&>(view)); };
    };
    return row;
  }

  std::vector<KernelRow> rows;
};

struct ChosenKernel {
  const KernelRow* row = nullptr;
  std::span<const Op> ops;
};

// The op's name with what kernels are chosen by: "linear Q4_K", "attention 128 bfloat16".
std::string kernel_key(const Op& op, const Program& program);

// The matching row of greatest priority for the start of `ops`. Fails, naming the op, if there is none.
ChosenKernel choose_kernel(std::span<const Op> ops, const Program& program, const KernelTarget& target);

// Kernels for all the ops, in order. None reaches across the start or end of an entry point.
std::vector<ChosenKernel> choose_kernels(const Program& program, const KernelTarget& target);

std::vector<KernelOffer> offers_of(const Program& program, const KernelTarget& target);

}  // namespace quire
