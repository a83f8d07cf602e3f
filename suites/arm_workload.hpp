#pragma once

#include "decode/decoder.hpp"
#include "decode/footprint.hpp"
#include "suites/suite.hpp"

namespace rankbench {

struct ArmSetting {
  DecodeSpec spec;
  std::shared_ptr<const ShardWeights> weights;
  std::optional<LinkProfile> link;
  int64_t free_bytes_before = 0;  // on this device, with no model on it
};

/// What decode and prefill cases share. In a team smaller than the arm's degree they time the first shard alone, and
/// add the all-reduces from a link profile if there is one.
class ArmWorkload : public Workload {
 public:
  void describe(Record& record) const override;
  std::optional<Check> recheck() override;

 protected:
  ArmWorkload(const ArmSetting& setting, Phase phase, Bench& bench, Team& team);

  [[nodiscard]] const DecodeSpec& spec() const { return decoder_.spec(); }
  [[nodiscard]] bool is_projected() const { return team_.group().size() < spec().shard.degree; }
  Communicator& communicator() { return is_projected() ? *disconnected_ : team_.communicator(); }

  /// Stages come from the trace and results from `timed`, which must repeat it: they agree only if both are right.
  Check check_against(StepTrace trace, const Launch& timed, bool corrupt);

  /// From the median time without communication, and the tokens that a sample reads or makes.
  void conclude_with(Record& record, double compute_seconds, const Traffic& traffic, int64_t tokens) const;

  Bench& bench_;
  Team& team_;
  Decoder decoder_;
  Footprint footprint_;
  std::unique_ptr<Communicator> disconnected_;
  Launch between_samples_;

 private:
  Phase phase_;
  std::optional<LinkProfile> link_;
  int64_t free_bytes_before_;
  Array<float> token_;
};

}  // namespace rankbench
