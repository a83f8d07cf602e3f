#include "suites/runner/workload.hpp"
#include "suites/training/stack/checks.hpp"
#include "suites/training/stack/sampled_matrix.hpp"

namespace rankbench {
namespace {

constexpr int kWindows = 128;
constexpr int kWindowValues = kRowMultiple;

/// Short runs of the parameters: the start of every tensor, and others spread over them all. The same on every rank.
template <class T>
std::vector<double> sample_parameters(const StackLayout& layout, const Array<T>& array) {
  Picks starts = pick_among(layout.parameters() / kWindowValues, kWindows, 0);
  for (int64_t& start : starts) start *= kWindowValues;
  for (int layer = 0; layer < layout.layers; ++layer)
    starts.insert(starts.end(), {layout.gate_up_at(layer), layout.down_at(layer), layout.gain_at(layer)});
  std::vector<double> values;
  for (const int64_t start : starts) {
    const std::vector<double> window = widen(array.download(start, kWindowValues));
    values.insert(values.end(), window.begin(), window.end());
  }
  return values;
}

struct OptimiserSample {
  std::vector<double> master;
  std::vector<double> first;
  std::vector<double> second;

  explicit OptimiserSample(const Trainer& trainer)
      : master(sample_parameters(trainer.stack.layout, trainer.master)),
        first(sample_parameters(trainer.stack.layout, trainer.first_moments)),
        second(sample_parameters(trainer.stack.layout, trainer.second_moments)) {}

  void update(const AdamSettings& settings, int step, const std::vector<double>& summed_gradients, int ranks) {
    const double rate = settings.learning_rate;
    const double beta1 = settings.beta1;
    const double beta2 = settings.beta2;
    for (size_t i = 0; i < master.size(); ++i) {
      const double gradient = summed_gradients[i] / ranks;
      first[i] += (1 - beta1) * (gradient - first[i]);
      second[i] += (1 - beta2) * (gradient * gradient - second[i]);
      const double mean = first[i] / (1 - std::pow(beta1, step));
      const double size = std::sqrt(second[i] / (1 - std::pow(beta2, step)));
      master[i] = master[i] * (1 - rate * settings.weight_decay) - rate * mean / (size + settings.epsilon);
    }
  }
};

uint32_t checksum_of(Device& device, const Array<float>& values) {
  const Array<uint32_t> parts(device, kChecksumParts);
  device.run(ReadWords{reinterpret_cast<const uint32_t*>(values.data()), values.size(), parts.data()});
  const std::vector<uint32_t> sums = parts.download();
  return std::accumulate(sums.begin(), sums.end(), uint32_t{0});
}

/// Over control messages, not the Communicator that is under test.
std::vector<double> sum_over(const Group& group, const std::vector<double>& own) {
  std::vector<double> sums(own.size());
  for (const std::string& bytes : group.gather(to_bytes(own))) {
    const std::vector<double> terms = from_bytes<double>(bytes);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
  }
  return from_bytes<double>(group.broadcast(to_bytes(sums)));
}

}  // namespace

void check_update(const Trainer& trainer, const Group& group, const Launch& step, Comparison& comparison) {
  const StackLayout& layout = trainer.stack.layout;
  OptimiserSample expected(trainer);
  const int steps_before = trainer.clock.download().front().steps;
  step();
  expected.update(trainer.settings, steps_before + 1, sample_parameters(layout, trainer.gradients), group.size());

  const OptimiserSample actual(trainer);
  comparison.add_vector("AdamW's first moment", actual.first, expected.first);
  comparison.add_vector("AdamW's second moment", actual.second, expected.second);
  const std::vector<double> rounded = sample_parameters(layout, trainer.stack.weights);
  const double scale = trainer.settings.learning_rate / 64;  // fine enough to show the weight decay
  for (int64_t i = 0; i < std::ssize(rounded); ++i) {
    const double weight = actual.master[i];
    comparison.add("sampled master weight", i, weight, expected.master[i], scale, std::abs(weight) * 0x1p-23);
    comparison.require(rounded[i] == round_to_bf16(static_cast<float>(weight)),
                       "a BF16 weight is not its master weight, rounded");
  }
  comparison.require(std::isfinite(trainer.loss()), "the loss is not finite");
  const double checksum = checksum_of(trainer.stack.device, trainer.master);
  comparison.require(group.max(checksum) == group.min(checksum), "the ranks' weights differ");
}

Check check_training(const Trainer& trainer, const Group& group, const Launch& step, bool corrupt) {
  const StackLayout& layout = trainer.stack.layout;
  Comparison comparison = stack_comparison();
  check_forward(trainer.stack, comparison);
  check_backward(trainer, comparison);
  const std::vector<double> sums = sum_over(group, sample_parameters(layout, trainer.gradients));

  trainer.gradients.fill_bytes(0xFF);
  check_update(trainer, group, step, comparison);
  if (corrupt) damage_first_value(trainer.stack.device, trainer.gradients.data());
  comparison.add_vector("the all-reduced gradient", sample_parameters(layout, trainer.gradients), sums);
  check_update(trainer, group, step, comparison);  // the first had no moments to decay
  return comparison.result();
}

}  // namespace rankbench
