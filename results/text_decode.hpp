// A decode comparison in words.
#pragma once

#include <set>

#include "results/analysis/decode_answer.hpp"
#include "results/text_table.hpp"

namespace rankbench {

/// "gpt-oss-20b", or "gpt-oss-20b over 512 steps".
std::string title_of_model(const DecodeAnswer& answer);

/// "gpt-oss-20b, batch 1, context 512".
std::string decode_title(const DecodeAnswer& answer, bool on_gpus);

/// A column an arm, under a header. A figure that no arm has is left out.
std::vector<TableRow> decode_rows(const DecodeAnswer& answer, bool on_gpus);

/// What the figures rest on, and what precision and more GPUs each give. What holds for a whole run is said only if it
/// is not yet in `said`.
std::vector<std::string> decode_notes(const DecodeAnswer& answer, bool on_gpus, std::set<std::string>& said);

/// "TP1 FP8 W8A16 by a projected 13%".
std::string describe_winner(const Contest& contest);

/// Each comparison's table and answer, and then tables of winners for each model that ran at several batches or
/// contexts.
std::string render_decode(const std::vector<DecodeAnswer>& answers, bool on_gpus);

}  // namespace rankbench
