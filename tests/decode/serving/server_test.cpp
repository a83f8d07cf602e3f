// Requests in the loop against the same requests alone, at TP1 and, under mpirun, at the ranks' degree.
#include "decode/serving/server.hpp"

#include "decode/blocks/step_check.hpp"
#include "decode/engine/generator.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/device_test.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

constexpr int kLongest = 20;  // as the fixtures' sequences are; their windows are 6
constexpr int kRequests = 10;

Lengths lengths_of_request(int64_t request) {
  return std::array<Lengths, 7>{{{11, 6}, {1, 9}, {17, 3}, {4, 1}, {2, 18}, {9, 2}, {14, 5}}}.at(request % 7);
}

struct Answered {
  std::vector<int32_t> tokens;
  std::vector<std::vector<double>> logits;
};

class ServerTest : public DeviceTest {
 protected:
  Communicator& communicator() {
    if (!communicator_) communicator_ = open_communicator(world_, device());
    return *communicator_;
  }

  std::vector<double> logits_of(const Decoder& decoder, int row) const {
    return widen(gather_logits(decoder.spec(), world_, {.logits = decoder.logits().download()}, row));
  }

  /// Three slots, each of which is used again. A model with experts is fed the known tokens, whose routes are far from
  /// ties; any other follows its own.
  std::map<int64_t, Answered> serve(const Model& model, const Arm& arm, const KnownLogits& known, int chunk) {
    const Decoder decoder(device(), serving_spec(model, arm, world_.rank(), 3, kLongest, chunk, 1));
    const auto known_token = [&](int64_t request, int position) { return known.tokens[request % 2][position]; };
    Server server(decoder, communicator(), communicator(), known_token);
    server.warm_up();
    Scheduler scheduler(lengths_of_request, 3, chunk);
    std::map<int64_t, Answered> answers;
    while (scheduler.arrivals() < 2 * kRequests) {
      const std::vector passes{scheduler.next(), scheduler.next(), scheduler.next(), scheduler.next(),
                               scheduler.next()};
      const std::vector<Launch> launches = server.prepare(passes);
      for (size_t i = 0; i < passes.size(); ++i) {
        launches[i]();
        for (const auto* turns : {&passes[i].steps, &passes[i].prompts}) {
          for (const Turn& turn : *turns) {
            if (!turn.gives_token) continue;
            if (model.has_experts())
              decoder.next_tokens().upload({known_token(turn.request, turn.position + turn.tokens)}, turn.slot);
            answers[turn.request].tokens.push_back(decoder.next_tokens().download()[turn.slot]);
            answers[turn.request].logits.push_back(logits_of(decoder, turn.slot));
          }
        }
      }
    }
    return answers;
  }

  void expect_logits_of_requests_alone(int chunk) {
    for (const char* name : {"qwen3", "mistral", "gpt-oss", "qwen3.5", "qwen3-next", "gemma4-moe"}) {
      const Model model = find_model(checkpoint_folder(name));
      if (!why_undivided(model, world_.size()).empty()) continue;
      const Arm arm{world_.size()};
      const KnownLogits known = known_logits(name);
      const std::map<int64_t, Answered> answers = serve(model, arm, known, chunk);
      for (int request = 0; request < kRequests; ++request) {
        const auto [input, output] = lengths_of_request(request);
        const Answered& answer = answers.at(request);
        ASSERT_EQ(std::ssize(answer.tokens), output);
        const Decoder alone(device(), generation_spec(model, arm, world_.rank(), input, output));
        const auto prompt = known.tokens[request % 2].begin();
        Prefill(alone, {prompt, prompt + input}).run(communicator())();
        EXPECT_LT(relative_distance(answer.logits[0], known.logits[request % 2][input - 1]), kLogitBound)
            << name << " " << request;
        const Launch step = alone.record_step(communicator());
        for (int made = 0; made < output; ++made) {
          EXPECT_LT(relative_distance(answer.logits[made], logits_of(alone, 0)), kLogitBound)
              << name << " " << request << " " << made;
          alone.set_input({answer.tokens[made]}, input + made);
          step();
        }
        device().synchronize();
      }
    }
  }

  Group world_ = Group::world();

 private:
  std::unique_ptr<Communicator> communicator_;
};

TEST_P(ServerTest, EachRequestHasTheLogitsThatItHasAlone) {
  for (const int chunk : {8, 70}) expect_logits_of_requests_alone(chunk);
}

TEST_P(ServerTest, EveryStageOfAMixedPassMatchesFp64AndDamageShows) {
  for (const auto& [name, arm] : {std::pair<std::string, const char*>{"tiny-moe", "tp4:fp8+fp8-kv"},
                                  {"tiny-dense", "tp2:mxfp4"},
                                  {checkpoint_folder("qwen3.5-moe") + "/config.json", "tp1:bf16"},
                                  {checkpoint_folder("gemma4"), "tp2:fp8+w8a8"}}) {
    const DecodeSpec spec = serving_spec(find_model(name), parse_arms(arm).front(), 0, 9, 70, 100, 1);
    if (spec.arm.precision == kFp8 && !multiplies_fp8()) continue;
    const FilledDecoder decoder(device(), spec);
    const std::unique_ptr<Communicator> alone = open_disconnected(device());
    Server server(decoder, *alone, *alone);
    Scheduler scheduler = Scheduler::in_steady_state(lengths_around({50, 7}, 1), 9, 100);
    for (int pass = 0; pass < 4; ++pass) {
      StepTrace trace = server.trace(scheduler.next());
      EXPECT_TRUE(passes(check_step(decoder.state(), world_, trace))) << name << " " << pass;
      trace.tokens.back().blocks.front().partial[3] += 3;
      EXPECT_TRUE(mentions(check_step(decoder.state(), world_, trace).worst, "layer 0's"));
    }
  }
}

TEST_P(ServerTest, APassThatGivesNoTokenPassesItsCheck) {
  const FilledDecoder decoder(device(), serving_spec(find_model("tiny-dense"), {}, 0, 1, 70, 16, 1));
  const std::unique_ptr<Communicator> alone = open_disconnected(device());
  const StepTrace trace = Server(decoder, *alone, *alone).trace(Scheduler(lengths_around({50, 7}, 1), 1, 16).next());
  EXPECT_TRUE(passes(check_step(decoder.state(), world_, trace)));
}

ON_CPU_AND_CUDA(ServerTest);

class ServerAcrossRanks : public ServerTest {};

TEST_P(ServerAcrossRanks, EachRequestHasTheLogitsThatItHasAlone) {
  if (world_.size() == 1) GTEST_SKIP() << "needs mpirun";
  expect_logits_of_requests_alone(16);
}

ON_CPU_AND_CUDA(ServerAcrossRanks);

}  // namespace
}  // namespace rankbench
