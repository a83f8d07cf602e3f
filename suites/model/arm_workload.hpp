#pragma once

#include "decode/engine/decoder.hpp"
#include "decode/engine/footprint.hpp"
#include "decode/engine/link.hpp"
#include "decode/engine/logit_error.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

Model model_for(const RunOptions& options, const Machine& machine);
std::optional<LinkProfile> link_for(const Bench& bench);
/// Throws UsageError.
void refuse_foreign_link(const Bench& bench);
Params params_of(const Model& model, const Arm& arm);

/// One, if the arm must be projected.
inline int ranks_for(const Arm& arm, const Machine& machine) {
  return arm.degree <= machine.world_size ? arm.degree : 1;
}

struct ArmSetting {
  DecodeSpec spec;
  std::shared_ptr<const ShardWeights> weights;
  std::optional<LinkProfile> link;
  int64_t free_bytes_before = 0;  // on this device, with no model on it
};

/// What decode, prefill and serve cases share. In a team smaller than the arm's degree they time the first shard alone,
/// and project the arm from it.
class ArmWorkload : public Workload {
 public:
  void describe(Record& record) const override;
  std::optional<Check> recheck() override;

 protected:
  ArmWorkload(const ArmSetting& setting, Phase phase, Bench& bench, Team& team);

  [[nodiscard]] const DecodeSpec& spec() const { return decoder_.spec(); }
  [[nodiscard]] bool is_projected() const { return team_.group().size() < spec().shard.degree; }

  /// The first thing that a check does.
  void choose_all_reduce(const Traffic& traffic);
  [[nodiscard]] Communicator& communicator() const { return *choice_.communicator; }

  /// Stages come from the trace and results from `timed`, which must repeat it: they agree only if both are right.
  Check check_against(StepTrace trace, const Launch& timed, bool corrupt);

  /// The median time of the work with another communicator; the team's slowest.
  using TimeWith = std::function<double(Communicator& communicator)>;

  /// From the tokens that a sample reads or makes. Returns the time without communication.
  double conclude_with(Record& record, const TimeWith& time_with, int64_t tokens) const;

  /// For a projected arm that can have no time.
  void note_lack_of_link(Record& record, const std::string& consequence) const;

  Bench& bench_;
  Team& team_;
  Decoder decoder_;
  Footprint footprint_;
  std::unique_ptr<Communicator> local_;
  Launch between_samples_;
  std::optional<LinkProfile> link_;
  std::optional<Projection> projection_;  // also of a measured arm, to be checked by it

 private:
  void describe_all_reduce(Record& record) const;
  std::optional<double> project(Record& record, double shard_seconds) const;

  Phase phase_;
  int64_t free_bytes_before_;
  Array<float> token_;
  Traffic traffic_;
  AllReduceChoice choice_;
};

/// BF16's logits, or the reason that there are none.
struct LogitBaseline {
  std::string arm;  // "TP1 BF16"
  LogitSample sample;
  std::string why_none;
};

/// One arm's decode steps, one sample a step.
std::unique_ptr<Workload> decode_workload(const ArmSetting& setting, const LogitBaseline& baseline, Bench& bench,
                                          Team& team);

/// The time from one arm's prompts to their first tokens.
std::unique_ptr<Workload> prefill_workload(const ArmSetting& setting, Bench& bench, Team& team);

}  // namespace rankbench
