// What one shard alone, on one GPU, says about a TP arm.
#pragma once

#include "collectives/communicator.hpp"
#include "decode/engine/link.hpp"

namespace rankbench {

/// The shard is timed with a stand-in for the others, and the link adds what that leaves out.
///
/// For the peer all-reduce the stand-in is the real exchange, looped back, and only the wire is added: the link's time
/// less that of our own loop-back, taken the same way. For the library it only holds back the next kernel, and the
/// link's whole time is added.
class Projection {
 public:
  /// With `may_use_peers`, it takes whichever provider the link says is faster.
  Projection(Device& device, int degree, Traffic traffic, std::optional<LinkProfile> link, bool may_use_peers);

  [[nodiscard]] Communicator& stand_in() const { return *stand_in_; }
  [[nodiscard]] bool loops_back() const { return loops_back_; }
  [[nodiscard]] const std::string& why_not_peer() const { return why_not_peer_; }

  struct Addition {
    double seconds;
    std::string source;
  };

  /// Empty without a link that has these sizes.
  [[nodiscard]] std::optional<Addition> addition() const;

 private:
  [[nodiscard]] std::string obstacle_to_peers() const;

  Device& device_;
  int degree_;
  Traffic traffic_;
  std::optional<LinkProfile> link_;
  std::string why_not_peer_;
  bool loops_back_ = false;
  std::unique_ptr<Communicator> stand_in_;
};

}  // namespace rankbench
