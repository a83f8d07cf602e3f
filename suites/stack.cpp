#include "suites/suite.hpp"

namespace rankbench {
namespace {

class StackSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "stack"; }
  [[nodiscard]] std::string description() const override { return "no cases yet"; }
  [[nodiscard]] bool must_be_named() const override { return true; }
  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& /*machine*/) const override {
    return {};
  }
  std::unique_ptr<Workload> build(const Case& /*item*/, Bench& /*bench*/, Team& /*team*/) const override {
    return nullptr;
  }
};

}  // namespace

std::unique_ptr<Suite> stack_suite() { return std::make_unique<StackSuite>(); }

}  // namespace rankbench
