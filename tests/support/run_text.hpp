// Runs read from a text in memory.
#pragma once

#include "results/schema/codec.hpp"

namespace rankbench {

inline TextPieces in_pieces(std::string_view text, size_t size = std::string_view::npos) {
  return [text, size]() mutable {
    const std::string_view piece = text.substr(0, size);
    text.remove_prefix(piece.size());
    return piece;
  };
}

inline Run parse_run(std::string_view text) { return read_run(in_pieces(text)); }
inline Run parse_journal(std::string_view text) { return read_journal(in_pieces(text)); }

}  // namespace rankbench
