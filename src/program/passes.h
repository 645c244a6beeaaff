#pragma once

#include "program/program.h"

namespace quire {

// Runs whatever follows the last attention only on the rows whose logits are wanted.
void select_outputs_early(Program& program);

// Makes one Linear of neighbours that share an input and an encoding.
void merge_projections(Program& program);

// Folds a Gate into the Linear that feeds it, and an Add into the Norm that follows it.
void fuse(Program& program);

// Places every value in one arena, at an offset that is a multiple of 256, reusing space once a value is dead. A value
// that no op writes is live from the start and one that no op reads to the end, so a test can run a lone op. One that
// is written twice passes between stages, and is live to the end too.
void lay_out(Program& program, int max_tokens, int max_outputs);

// Deals the caches into groups, each of one retention, that fill a page about equally.
void group_caches(Program& program);

bool is_bidirectional(const Program& program);

// The value that owns the space of which `id` is a view, or `id` itself.
ValueId root_of(const Program& program, ValueId id);

}  // namespace quire
