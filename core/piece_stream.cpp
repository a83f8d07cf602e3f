#include "core/piece_stream.hpp"

#include <string>

#include "core/units.hpp"

namespace rankbench {
namespace {

class PieceBuffer final : public std::streambuf {
 public:
  explicit PieceBuffer(const std::function<void(std::string_view)>& take) : take_(take) {}

  void hand_over() {
    take_(piece_);
    piece_.clear();
  }

 private:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    piece_.append(text, size);
    if (piece_.size() >= 16 * kMiB) hand_over();
    return size;
  }

  int_type overflow(int_type letter) override {
    piece_ += traits_type::to_char_type(letter);
    return letter;
  }

  const std::function<void(std::string_view)>& take_;
  std::string piece_;
};

}  // namespace

void write_in_pieces(const TextWriter& write, const std::function<void(std::string_view)>& take) {
  PieceBuffer buffer(take);
  std::ostream out(&buffer);
  out.exceptions(std::ios::badbit);
  write(out);
  buffer.hand_over();
}

}  // namespace rankbench
