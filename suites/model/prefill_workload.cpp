#include <algorithm>

#include "decode/engine/prefill.hpp"
#include "suites/model/decode_workload.hpp"

namespace rankbench {
namespace {

constexpr double kSamplingSeconds = 2;  // a long prefill takes fewer samples than --trials, but at least three
constexpr int kLeastSamples = 3;

class PrefillWorkload final : public ArmWorkload {
 public:
  PrefillWorkload(const ArmSetting& setting, Bench& bench, Team& team)
      : ArmWorkload(setting, Phase::kPrefill, bench, team), prefill_(decoder_) {}

  [[nodiscard]] Work work() const override {
    return {.flops = static_cast<int64_t>(prefill_flops(spec())), .limit = Limit::kCompute};
  }

  Check check(bool corrupt) override {
    choose_all_reduce(prefill_.traffic());
    const StepTrace trace = prefill_.trace(communicator());
    run_ = prefill_.run(communicator());
    Check result = check_against(trace, run_, corrupt);
    if (bench_.timed) seconds_ = team_.group().max(bench_.device.time(1, {}, run_).front());
    return result;
  }

  [[nodiscard]] int sample_count(int trials) const override {
    return static_cast<int>(std::min<double>(trials, std::max<double>(kLeastSamples, kSamplingSeconds / seconds_)));
  }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    return time_prompts(stopwatch, run_, count);
  }

  void conclude(Record& record, const Stopwatch& stopwatch) override {
    const auto time_with = [&, count = static_cast<int>(record.samples.size())](Communicator& other) {
      return median(team_.group().max_each(time_prompts(stopwatch, prefill_.run(other), count)));
    };
    conclude_with(record, time_with, int64_t{spec().batch} * spec().context);
  }

 private:
  std::vector<double> time_prompts(const Stopwatch& stopwatch, const Launch& run, int count) {
    team_.group().barrier();
    return stopwatch.time(count, between_samples_, run);
  }

  Prefill prefill_;
  Launch run_;
  double seconds_ = 0;  // of one run
};

}  // namespace

double prefill_flops(const DecodeSpec& spec) {
  const Footprint footprint = footprint_of(spec);
  const auto head = static_cast<double>(footprint.head_parameters);
  double products = head + (static_cast<double>(footprint.parameters_per_token) - head) * spec.context;
  for (int layer = 0; layer < spec.model.layers; ++layer) {
    const int window = spec.model.window_of(layer);
    const double most_seen = window > 0 ? std::min(window, spec.context) : spec.context;
    const double pairs = most_seen * (most_seen + 1) / 2 + (spec.context - most_seen) * most_seen;
    products += 2 * pairs * spec.shard.heads.count * spec.model.head_dim;
  }
  return 2 * products * spec.batch;
}

std::unique_ptr<Workload> prefill_workload(const ArmSetting& setting, Bench& bench, Team& team) {
  return std::make_unique<PrefillWorkload>(setting, bench, team);
}

}  // namespace rankbench
