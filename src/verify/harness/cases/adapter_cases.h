#pragma once

#include <vector>

#include "verify/harness/cases/cases.h"

namespace quire::harness {

// Adapt, with each kind of target.
std::vector<Case> adapter_cases(Precision precision);

// A case's sequences take turns at its three slots and at having no adapter.
inline constexpr int kAdapterSlots = 3;
constexpr int adapter_of(int sequence) { return (sequence + 1) % (kAdapterSlots + 1) - 1; }

// Fills every slot with made-up adapters of several ranks, some of which leave a site alone. The second is DoRA.
std::vector<AdapterLoad> adapter_loads(const AdapterSpace& space);

// Adds to `y` what the adapter in `slot` gives at `site`, in fp64. An embedding has an empty `in`.
void add_adapter(const AdapterSpace& space, int slot, int site, TokenId token, std::vector<double> in,
                 std::vector<double>& y);

}  // namespace quire::harness
