#include "suites/fabric/peer_copy.hpp"

#include "core/units.hpp"
#include "kernels/peer/peer_memory.hpp"
#include "suites/fabric/exchange.hpp"

namespace rankbench {
namespace {

constexpr int kWordBytes = 4;
constexpr int64_t kLeastAllocation = 2 * kMiB;  // CUDA shares whole blocks of this size

std::vector<uint64_t> random_row(uint64_t key) {
  std::vector<uint64_t> row(kPatternPeriod);
  for (size_t i = 0; i < row.size(); ++i) row[i] = random_bits(key, i);
  return row;
}

class PeerCopy final : public Workload {
 public:
  PeerCopy(const Params& params, const Bench& bench, Team& team)
      : device_(bench.device),
        group_(team.group()),
        bytes_(params.integer("bytes")),
        copies_(static_cast<int>(std::clamp<int64_t>(kGiB / 2 / bytes_, 1, 200))),
        is_latency_(params.text("kind") == "latency"),
        receiver_(params.integer("destination") == team.ranks().front() ? 0 : 1),
        pattern_(device_, kWordBytes, random_row(named_key(bench.options.seed, "p2p"))),
        buffer_(device_, std::max(bytes_, kLeastAllocation)) {}

  [[nodiscard]] Work work() const override { return {bytes_, 0, copies_, Limit::kLink}; }

  Check check(bool corrupt) override {
    copy([](const Launch& copies) { copies(); });
    return verify(corrupt);
  }

  /// The receiver's are 0, and the team's are the larger.
  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    std::vector<double> seconds(count);
    copy([&](const Launch& copies) { seconds = stopwatch.time(count, {}, copies); });
    for (double& sample : seconds) sample /= copies_;
    return seconds;
  }

  std::optional<Check> recheck() override { return verify(false); }

  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    if (!is_latency_) record.metrics["bytes_per_second"] = static_cast<double>(bytes_) / median(record.samples);
  }

 private:
  [[nodiscard]] bool receives() const { return group_.rank() == receiver_; }
  [[nodiscard]] Slots words() const {
    return {.start = buffer_.data(), .count = bytes_ / kWordBytes, .first_turn = turn_};
  }

  /// The sender calls `use`. It holds the receiver's memory only meanwhile, since teams do not clean up in step.
  void copy(const std::function<void(const Launch& copies)>& use) {
    ++turn_;
    if (receives()) {
      buffer_.fill_bytes(0xFF);
    } else {
      pattern_.fill(words());
    }
    const std::string name = group_.broadcast(receives() ? export_memory(buffer_.data()) : "", receiver_);
    if (!receives()) {
      const std::shared_ptr<void> peer = open_exported_memory(name);
      const Launch copies =
          device_.record(std::vector(copies_, device_.prepare(Transfer{buffer_.data(), peer.get(), bytes_})));
      use(copies);
      device_.synchronize();
    }
    group_.barrier();
  }

  /// On the sender, that it still has what it sent.
  [[nodiscard]] Check verify(bool corrupt) const { return verify_pattern(device_, pattern_, words(), corrupt).check; }

  Device& device_;
  const Group& group_;
  int64_t bytes_;
  int copies_;  // in a sample
  bool is_latency_;
  int receiver_;  // in the group
  Pattern pattern_;
  Array<uint8_t> buffer_;
  int64_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Workload> peer_copy(const Params& params, const Bench& bench, Team& team) {
  return std::make_unique<PeerCopy>(params, bench, team);
}

}  // namespace rankbench
