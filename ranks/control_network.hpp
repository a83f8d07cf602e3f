// Keeps MPI's control messages off the fabric under test. Over UCX, a link that dies would kill the job that should
// isolate it, and UCX, hcoll and UCC may each refuse MPI_THREAD_MULTIPLE.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "results/schema/rank_info.hpp"

namespace rankbench {

/// A network interface that is up, with an IPv4 address that is neither loopback nor link-local.
struct Interface {
  std::string name;
  bool has_host_address = false;  // the one that the host's name resolves to
  bool has_default_route = false;
  bool is_ipoib = false;
  bool is_rdma = false;    // its adapter can carry NCCL's traffic
  bool is_bridge = false;  // such as docker0, which has the same address on every host
};

/// The one that most likely reaches the other hosts without that fabric; "" if there is none.
std::string choose_control_interface(std::vector<Interface> interfaces);

/// Open MPI's parameters to set, by name. Those in `users` win, and so does a choice of interfaces in `sites`.
Labels control_parameters(const std::set<std::string>& users, const std::set<std::string>& sites,
                          const std::string& interface);

/// Before MPI starts: puts those parameters into the environment. Other MPIs than Open MPI are left alone.
void keep_control_off_the_fabric();

}  // namespace rankbench
