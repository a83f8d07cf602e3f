// A link profile on its way from rank 0 to the others.
#include <nlohmann/json.hpp>

#include "decode/engine/link.hpp"

namespace rankbench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkProfile::Table, source, times)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkProfile, name, library, peer, peer_calls_a_graph, latency, bus_bandwidth,
                                   of_cpus)

std::string serialize(const LinkProfile& link) {
  std::string bytes;
  nlohmann::json::to_cbor(link, bytes);
  return bytes;
}

LinkProfile deserialize_link(const std::string& bytes) { return nlohmann::json::from_cbor(bytes).get<LinkProfile>(); }

}  // namespace rankbench
