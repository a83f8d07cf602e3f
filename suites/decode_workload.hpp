#pragma once

#include "decode/link.hpp"
#include "decode/logit_error.hpp"
#include "suites/suite.hpp"

namespace rankbench {

/// BF16's logits, or the reason that there are none.
struct LogitBaseline {
  std::string arm;  // "TP1 BF16"
  LogitSample sample;
  std::string why_none;
};

/// One arm's decode steps, one sample a step. In a team smaller than the arm's degree it times the first shard alone,
/// and adds the all-reduces from a link profile if there is one.
class DecodeWorkload final : public Workload {
 public:
  DecodeWorkload(const DecodeSpec& spec, Bench& bench, Team& team, const LogitBaseline& baseline,
                 const LinkProfile* link);

  [[nodiscard]] Work work() const override;
  Check check(bool corrupt) override;
  void describe(Record& record) const override;
  [[nodiscard]] int sample_count(int /*trials*/) const override { return steps_; }
  std::vector<double> sample(const Stopwatch& stopwatch, int count) override;
  std::optional<Check> recheck() override;
  void conclude(Record& record, const Stopwatch& stopwatch) override;

 private:
  [[nodiscard]] const DecodeSpec& spec() const { return decoder_.spec(); }
  [[nodiscard]] bool is_projected() const { return team_.group().size() < spec().shard.degree; }
  Communicator& communicator() { return is_projected() ? *disconnected_ : team_.communicator(); }
  void restart();
  std::vector<double> time_steps(const Stopwatch& stopwatch, const Launch& step, int count);
  void add_link_time(Record& record) const;

  Device& device_;
  Team& team_;
  const LogitBaseline& baseline_;
  const LinkProfile* link_;
  int steps_;
  Decoder decoder_;
  Footprint footprint_;
  std::unique_ptr<Communicator> disconnected_;
  Array<float> token_;
  Launch between_steps_;
  Launch step_;
  std::optional<double> logit_error_;
  double distinct_experts_ = 0;
};

}  // namespace rankbench
