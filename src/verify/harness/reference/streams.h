#pragma once

#include <span>
#include <vector>

#include "program/ops/streams.h"

// What the ops of program/ops/streams.h give for one token, in fp64. An absent operand is empty.
namespace quire::harness {

std::vector<double> weigh_streams(const WeighStreams& op, const std::vector<double>& in);
std::vector<double> read_streams(const ReadStreams& op, const std::vector<double>& in, std::vector<double> weights);
std::vector<double> gate_streams(const std::vector<double>& in, const std::vector<double>& gates, size_t width);
std::vector<double> write_streams(const std::vector<double>& in, const std::vector<double>& added,
                                  const std::vector<double>& weights, const std::vector<double>& gates);
std::vector<double> match_streams(const std::vector<double>& keys, const std::vector<double>& queries,
                                  const std::vector<double>& value);
std::vector<double> attend_residuals(const AttendResiduals& op, std::span<const std::vector<double>> sources);
std::vector<double> embed_ngrams(const EmbedNgrams& op, int sequence, int position);

}  // namespace quire::harness
