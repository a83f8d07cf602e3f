#include "ranks/control_network.hpp"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "core/text.hpp"
#include "ranks/launch_environment.hpp"

namespace rankbench {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "OMPI_MCA_";

uint32_t address_in(const sockaddr* socket) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(socket)->sin_addr.s_addr);
}

std::set<uint32_t> addresses_of_host() {
  const addrinfo hints{.ai_family = AF_INET};
  addrinfo* first = nullptr;
  if (getaddrinfo(host_name().c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::set<uint32_t> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
    addresses.insert(address_in(entry->ai_addr));
  return addresses;
}

/// The kernel lists the default routes in the order of their metrics.
std::string interface_of_default_route() {
  std::ifstream table("/proc/net/route");
  for (std::string line; std::getline(table, line);) {
    std::string name;
    std::string destination;
    if (std::istringstream(line) >> name >> destination && destination == "00000000") return name;
  }
  return "";
}

std::vector<Interface> find_interfaces() {
  constexpr uint32_t kLinkLocal = 0xA9FE;  // 169.254/16, as on the link to a host's own BMC
  constexpr int kInfinibandType = 32;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  const std::set<uint32_t> host = addresses_of_host();
  const std::string routed = interface_of_default_route();
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    const uint32_t address = address_in(entry->ifa_addr);
    if ((entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING || address >> 16 == kLinkLocal) continue;
    const fs::path folder = fs::path("/sys/class/net") / entry->ifa_name;
    int type = 0;
    std::ifstream(folder / "type") >> type;
    std::error_code absent;
    interfaces.push_back({entry->ifa_name, host.contains(address), routed == entry->ifa_name, type == kInfinibandType,
                          fs::exists(folder / "device/infiniband", absent), fs::exists(folder / "bridge", absent)});
  }
  return interfaces;
}

std::set<std::string> parameters_in(const fs::path& path) {
  std::set<std::string> names;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) names.insert(split(line, '=').front());
  return names;
}

}  // namespace

std::string choose_control_interface(std::vector<Interface> interfaces) {
  const auto is_proven = [](const Interface& one) { return one.has_host_address || one.has_default_route; };
  std::erase_if(interfaces, [&](const Interface& one) { return one.is_bridge && !is_proven(one); });
  const auto best = std::ranges::min_element(interfaces, {}, [](const Interface& one) {
    return std::tuple(one.is_ipoib, !one.has_host_address, !one.has_default_route, one.is_rdma, one.name);
  });
  return best != interfaces.end() ? best->name : "";
}

Labels control_parameters(const std::set<std::string>& users, const std::set<std::string>& sites,
                          const std::string& interface) {
  Labels parameters{
      {"pml", "ob1"}, {"btl", "self,vader,tcp"}, {"osc", "^ucx"}, {"coll_hcoll_enable", "0"}, {"coll_ucc_enable", "0"}};
  std::erase_if(parameters, [&](const auto& parameter) { return users.contains(parameter.first); });
  // Open MPI drops TCP altogether if it is given both lists.
  const auto is_set = [&](const char* name) { return users.contains(name) || sites.contains(name); };
  if (!interface.empty() && !is_set("btl_tcp_if_include") && !is_set("btl_tcp_if_exclude"))
    parameters["btl_tcp_if_include"] = interface;
  return parameters;
}

void keep_control_off_the_fabric() {
  // As Open MPI's own headers declare them. Only it knows where its installation keeps the site's parameters.
  const auto start_utilities = reinterpret_cast<int (*)(int*, char***)>(dlsym(RTLD_DEFAULT, "opal_init_util"));
  const auto expand = reinterpret_cast<char* (*)(const char*)>(dlsym(RTLD_DEFAULT, "opal_install_dirs_expand"));
  if (start_utilities == nullptr || expand == nullptr || start_utilities(nullptr, nullptr) != 0) return;
  const std::unique_ptr<char, decltype(&std::free)> site_file(expand("${sysconfdir}/openmpi-mca-params.conf"),
                                                              std::free);
  const char* home = std::getenv("HOME");
  std::set<std::string> users = parameters_in(fs::path(home != nullptr ? home : "") / ".openmpi/mca-params.conf");
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name = split(*entry, '=').front();
    if (name.starts_with(kPrefix)) users.insert(name.substr(kPrefix.size()));
  }
  for (const auto& [name, value] :
       control_parameters(users, parameters_in(site_file.get()), choose_control_interface(find_interfaces()))) {
    setenv((std::string(kPrefix) + name).c_str(), value.c_str(), 0);
  }
}

}  // namespace rankbench
