#include "decode/engine/projection.hpp"

#include <algorithm>

#include "collectives/providers.hpp"
#include "collectives/trial.hpp"

namespace rankbench {

Projection::Projection(Device& device, int degree, Traffic traffic, std::optional<LinkProfile> link, bool may_use_peers)
    : device_(device), degree_(degree), traffic_(std::move(traffic)), link_(std::move(link)) {
  // CPU ranks have no peer all-reduce, unless they stand in for GPUs that do.
  const bool is_of_gpus = device.info().is_gpu() || (link_ && !link_->peer.times.empty());
  if (may_use_peers && is_of_gpus) {
    why_not_peer_ = obstacle_to_peers();
    loops_back_ = why_not_peer_.empty();
  }
  stand_in_ = loops_back_ ? PeerCommunicator::looped_back(device, degree) : open_disconnected(device);
}

std::string Projection::obstacle_to_peers() const {
  if (std::string why = why_unsuited_to_peers(traffic_, degree_); !why.empty() || !link_) return why;
  const std::optional<double> peer = link_->seconds_of(link_->peer, traffic_, degree_);
  if (!peer) return "the link has no times for it at these sizes";
  const bool is_slower = *peer > link_->seconds_of(link_->library, traffic_, degree_).value_or(*peer);
  return is_slower ? "the link has it as the slower of the two at these sizes" : "";
}

std::optional<Projection::Addition> Projection::addition() const {
  if (!link_) return std::nullopt;
  const LinkProfile::Table& table = loops_back_ ? link_->peer : link_->library;
  const std::optional<double> seconds = link_->seconds_of(table, traffic_, degree_);
  if (!seconds) return std::nullopt;
  const double own = loops_back_ ? seconds_alone(device_, *stand_in_, traffic_, link_->peer_calls_a_graph) : 0;
  return Addition{std::max(0.0, *seconds - own), table.source};
}

}  // namespace rankbench
