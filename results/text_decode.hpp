// A decode comparison in words.
#pragma once

#include "results/decode_answer.hpp"
#include "results/text_table.hpp"

namespace rankbench {

/// "gpt-oss-20b, batch 1, context 512".
std::string decode_title(const DecodeAnswer& answer, bool on_gpus);

/// A column an arm, under a header. A figure that no arm has is left out.
std::vector<TableRow> decode_rows(const DecodeAnswer& answer, bool on_gpus);

/// What the figures rest on, and what precision and more GPUs each give.
std::vector<std::string> decode_notes(const DecodeAnswer& answer, bool on_gpus);

/// "TP1 FP8 by 13% (projected)".
std::string describe_winner(const DecodeAnswer& answer);

/// One comparison: the table, then the answer.
std::string render_decode(const DecodeAnswer& answer, bool on_gpus);

/// A table of winners for each model that ran at several batches or contexts; empty if none did.
std::string render_winners(const std::vector<DecodeAnswer>& answers);

}  // namespace rankbench
