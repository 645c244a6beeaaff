#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/vector_kernels.h"

namespace quire::cpu {

// The kernels of the ops that hold no tensor.

std::unique_ptr<Kernel> make_add(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_rotations(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_select_outputs(const Op& op, Setup& setup);

std::unique_ptr<Kernel> make_norm(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_gate(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_prepare_attention(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_attention(const Op& op, Setup& setup, const AttentionKernels& inner);

}  // namespace quire::cpu
