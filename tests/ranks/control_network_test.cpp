#include "ranks/control_network.hpp"

#include <gtest/gtest.h>

#include "ranks/launch_environment.hpp"

namespace rankbench {
namespace {

TEST(ControlNetwork, TakesAProvenInterfaceOffTheFabricAndNeverDockersBridge) {
  const Interface docker{.name = "docker0", .is_bridge = true};
  const Interface ipoib{.name = "ib0", .has_host_address = true, .is_ipoib = true, .is_rdma = true};
  const Interface roce{.name = "enp1", .is_rdma = true};
  const Interface plain{.name = "enp9"};
  const Interface routed{.name = "eth5", .has_default_route = true, .is_rdma = true};
  const Interface named{.name = "vmbr0", .has_host_address = true, .is_bridge = true};
  EXPECT_EQ(choose_control_interface({docker, ipoib, roce, plain, routed, named}), "vmbr0");
  EXPECT_EQ(choose_control_interface({docker, ipoib, roce, plain, routed}), "eth5");
  EXPECT_EQ(choose_control_interface({docker, ipoib, roce, plain}), "enp9");
  EXPECT_EQ(choose_control_interface({docker, ipoib}), "ib0");
  EXPECT_EQ(choose_control_interface({docker}), "");
}

TEST(ControlNetwork, TheUsersSettingsWinAndSoDoASitesInterfaces) {
  EXPECT_EQ(control_parameters({}, {"pml"}, "eth0").at("pml"), "ob1");
  EXPECT_EQ(control_parameters({}, {"pml"}, "eth0").at("btl_tcp_if_include"), "eth0");
  EXPECT_FALSE(control_parameters({"pml"}, {}, "eth0").contains("pml"));
  EXPECT_FALSE(control_parameters({}, {"btl_tcp_if_exclude"}, "eth0").contains("btl_tcp_if_include"));
  EXPECT_FALSE(control_parameters({}, {}, "").contains("btl_tcp_if_include"));
}

TEST(SlurmTime, ReadsEachOfSqueuesForms) {
  EXPECT_EQ(parse_slurm_time("4:05\n"), 245);
  EXPECT_EQ(parse_slurm_time("1:59:58"), 7198);
  EXPECT_EQ(parse_slurm_time("2-01:00:00"), 49 * 3600);
  for (const char* none : {"UNLIMITED", "NOT_SET", "INVALID", ""}) EXPECT_FALSE(parse_slurm_time(none));
}

}  // namespace
}  // namespace rankbench
