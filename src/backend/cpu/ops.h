#pragma once

#include "backend/cpu/kernel.h"
#include "backend/cpu/vector_kernels.h"

namespace quire::cpu {

// The kernels of the ops other than Linear and Embed.

std::unique_ptr<Kernel> make_add(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_shuffle(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_head_linear(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_route(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_rotations(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_gather(const Op& op, Setup& setup);
std::unique_ptr<Kernel> make_select_outputs(const Op& op, Setup& setup);

std::unique_ptr<Kernel> make_norm(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_scale(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_experts(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_gate(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_prepare_attention(const Op& op, Setup& setup, const RowKernels& inner);
std::unique_ptr<Kernel> make_attention(const Op& op, Setup& setup, const AttentionKernels& inner);
std::unique_ptr<Kernel> make_short_convolution(const Op& op, Setup& setup, const RecurrentKernels& inner);
std::unique_ptr<Kernel> make_delta_rule(const Op& op, Setup& setup, const RecurrentKernels& inner);

}  // namespace quire::cpu
