#pragma once

#include "program/builder.h"

namespace quire {

// Records `op` over `values`, with a state of its own. The last token of each group has the group's entry in its row.
Value pool_groups(Value values, int stride, Compress op = {});

// The same, but the entries go to a new cache, whose index it returns.
int pool_into_cache(Value values, int stride, Compress op);

}  // namespace quire
