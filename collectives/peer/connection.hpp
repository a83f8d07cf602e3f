// Setting up the peer all-reduce among a group's ranks, and finding out whether it can be trusted there.
#pragma once

#include "collectives/peer/communicator.hpp"

namespace rankbench {

/// How one process's device memory becomes another's.
struct MemorySharing {
  struct Offer {
    std::shared_ptr<void> memory;
    std::string name;
  };

  std::function<Offer(Device& device, int64_t bytes)> offer;
  std::function<std::shared_ptr<void>(const std::string& name, int64_t bytes)> open;

  static MemorySharing cuda_ipc();
};

struct PeerSetting {
  int nodes = 1;
  int sharers = 1;            // the most ranks on one GPU
  double trial_patience = 5;  // seconds: ranks start a check together, so a longer wait is a link that loses writes
  double patience = 60;       // and afterwards, when one may be busy on its host
  MemorySharing sharing = MemorySharing::cuda_ipc();
};

/// Every member makes every call, and gets the same answer. The group's breaker ends any wait.
class PeerConnection : Abortable {
 public:
  /// Connects, and checks some sizes against `library`.
  PeerConnection(const Group& group, Device& device, Communicator& library, PeerSetting setting);

  /// Why it cannot be used; empty if it can.
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }

  /// Throws Unsupported if there is an obstacle.
  [[nodiscard]] Communicator& communicator() const;

  /// Holds its sums and gathers at these sizes to the library's. A difference is an obstacle from then on.
  void check(const Traffic& traffic);

 private:
  /// Runs a local step. If it throws on any member, that is the obstacle.
  bool holds_everywhere(const std::function<void()>& step);
  void connect();
  [[nodiscard]] std::optional<std::string> silence(double seconds) const;

  [[nodiscard]] bool is_busy() const override { return communicator_->is_busy(); }
  [[nodiscard]] std::optional<std::string> failure() const override;
  void abort() override { communicator_->call_off(); }

  Group group_;
  Device& device_;
  Communicator& library_;
  PeerSetting setting_;
  std::vector<std::string> members_;  // "rank 3 on node-a"
  std::string obstacle_;
  std::unique_ptr<PeerCommunicator> communicator_;
  std::atomic<bool> is_in_use_ = false;  // otherwise a wait that is given up leaves the group whole
  std::optional<Breaker::Attachment> attachment_;
};

}  // namespace rankbench
