#include "suites/suite.hpp"

namespace rankbench {
namespace {

class PeerSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "p2p"; }
  [[nodiscard]] std::string description() const override { return "not built yet"; }
  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& /*machine*/) const override {
    return {};
  }
  std::unique_ptr<Workload> build(const Case& /*item*/, Bench& /*bench*/, Team& /*team*/) const override { return {}; }
};

}  // namespace

std::unique_ptr<Suite> p2p_suite() { return std::make_unique<PeerSuite>(); }

}  // namespace rankbench
