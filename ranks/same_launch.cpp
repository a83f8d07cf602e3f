#include "ranks/same_launch.hpp"

#include <fmt/format.h>

#include <fstream>

#include "core/errors.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "ranks/host_list.hpp"
#include "ranks/launch_environment.hpp"
#include "results/analysis/differences.hpp"

namespace rankbench {
namespace {

std::string checksum_of_binary() {
  std::ifstream file("/proc/self/exe", std::ios::binary);
  uint64_t sum = 0;
  for (std::vector<uint64_t> words(1 << 14); file; std::fill(words.begin(), words.end(), 0)) {
    file.read(reinterpret_cast<char*>(words.data()), std::ssize(words) * int64_t{sizeof sum});
    for (const uint64_t word : words) sum = random_bits(sum, word);
    sum += file.gcount();
  }
  return fmt::format("{:016x}", sum);
}

void require_same(const Group& world, const std::vector<std::string>& hosts, const std::string& own,
                  const char* complaint) {
  std::vector<RankInfo> ranks;
  for (const std::string& value : world.gather(own)) {
    ranks.push_back({.rank = static_cast<int>(ranks.size()), .libraries = {{"", value}}});
  }
  world.agree([&] {
    const std::vector<Difference> differences = find_differences(ranks);
    if (differences.empty()) return;
    const Difference& odd = differences.front();
    throw UsageError(fmt::format(fmt::runtime(complaint), locate_ranks(odd.ranks, hosts), odd.value, odd.usual));
  });
}

}  // namespace

void require_same_launch(const Group& world, const std::vector<std::string>& arguments) {
  if (world.size() == 1) return;
  const std::vector<std::string> hosts = world.gather(host_name());
  require_same(world, hosts, checksum_of_binary(),
               "another rankbench binary was started for {} (checksum {}, not {}). Copy one build to every host, or "
               "run it from a shared folder");
  std::string line;
  for (const std::string& argument : arguments) line += (line.empty() ? "" : " ") + shell_word(argument);
  require_same(world, hosts, line,
               "other arguments were given to {} (`{}`, not `{}`). Give every rank the same; only rank 0 reads input "
               "files and writes to --out");
}

}  // namespace rankbench
