#include "launcher/commands/generate_replies.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/text.hpp"
#include "launcher/command.hpp"
#include "ranks/placement.hpp"

namespace rankbench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kProgressInterval{10};

/// One team's copy of the model. It loads the weights for its first prompt, and is checked on that one.
class Server {
 public:
  Server(const GenerateRequest& request, const Arm& arm, Bench& bench, Team& team)
      : request_(request), arm_(arm), bench_(bench), team_(team) {}

  Reply answer(const Prompt& prompt) {
    Reply reply{request_.model.name, arm_.name(), bench_.device.info().name, team_.ranks(), !bench_.shared};
    auto generator = std::make_shared<std::optional<Generator>>();
    const std::optional<Failure> failure = try_to_answer(prompt, *generator, reply.generation);
    team_.wind_up(std::move(generator));
    if (failure) std::tie(reply.status, reply.reason) = std::tie(failure->status, failure->reason);
    return reply;
  }

 private:
  std::optional<Failure> attempt(const std::string& doing, Team::Step kind, const std::function<void()>& step) {
    bench_.watchdog.enter(fmt::format("{}, {}", arm_.name(), doing));
    return team_.attempt(bench_.watchdog, doing, kind, step);
  }

  [[nodiscard]] std::optional<Failure> wrong_unless(bool right, const std::string& reason) const {
    return team_.share(right ? std::nullopt : std::optional(Failure{Status::kWrong, reason}));
  }

  std::optional<Failure> check(const Generator& generator) {
    Check result;
    const auto choose_and_check = [&] {
      const bool may_use_peers = arm_.degree > 1 && !arm_.nccl && bench_.machine.on_gpus;
      for_steps_ = may_use_peers ? team_.providers().fastest(generator.step_traffic(), bench_.timed).communicator
                                 : &team_.communicator();
      result = generator.check(team_.group(), {team_.communicator(), *for_steps_});
    };
    if (auto failure = attempt("checking against fp64", Team::Step::kCommunicates, choose_and_check)) return failure;
    const std::string size = fmt::format(": relative error {:.2g}, bound {:.2g}", result.relative_error, result.bound);
    return wrong_unless(result.passed(), result.worst + (std::isfinite(result.relative_error) ? size : ""));
  }

  std::optional<Failure> try_to_answer(const Prompt& prompt, std::optional<Generator>& generator,
                                       Generation& generation) {
    if (auto obstacle = team_.obstacle()) return obstacle;
    const DecodeSpec spec = generation_spec(request_.model, arm_, team_.group().rank(),
                                            static_cast<int>(prompt.tokens.size()), request_.most_tokens);
    const bool is_first = !weights_;
    std::optional<Failure> failure =
        attempt(is_first ? "loading the weights" : "making room for a prompt", Team::Step::kLocal, [&] {
          if (is_first) weights_ = std::make_shared<ShardWeights>(bench_.device, spec);
          generator.emplace(bench_.device, spec, weights_, prompt.tokens);
        });
    if (!failure && is_first) failure = check(*generator);
    if (failure) return failure;
    failure = attempt(fmt::format("answering prompt {}", prompt.number), Team::Step::kCommunicates, [&] {
      generation = generator->run({team_.communicator(), *for_steps_}, request_.stop_tokens);
    });
    return failure ? failure : wrong_unless(generation.finite, "a logit is not finite");
  }

  const GenerateRequest& request_;
  const Arm& arm_;
  Bench& bench_;
  Team& team_;
  std::shared_ptr<const ShardWeights> weights_;
  Communicator* for_steps_ = nullptr;  // the team's, and so gone after a failure, which ends the arm
};

}  // namespace

Outcome generate_replies(const GenerateRequest& request, const Arm& arm, Bench& bench,
                         const std::function<void(const std::string& lines)>& save) {
  const Group& world = bench.world;
  bench.watchdog.enter(fmt::format("{}, forming groups", arm.name()));
  Team& team = bench.teams.of_size(arm.degree);
  // By their first ranks, which is the order in which their lines are gathered.
  Grouping teams = form_teams(bench.teams.node_of_rank(), arm.degree);
  std::erase_if(teams, [&](const std::vector<int>& ranks) { return std::ssize(ranks) < arm.degree; });
  std::ranges::sort(teams);
  const auto place = static_cast<size_t>(std::ranges::find(teams, team.ranks()) - teams.begin());

  Server server(request, arm, bench, team);
  const size_t count = request.prompts.size();
  Clock::time_point last_progress;
  for (size_t first = 0; first < count; first += teams.size()) {
    if (world.rank() == 0 && (first == 0 || Clock::now() - last_progress > kProgressInterval)) {
      tell(fmt::format("[{}/{}] {}", first + 1, count, arm.name()));
      last_progress = Clock::now();
    }
    Reply reply;
    std::string line;
    std::optional<std::string> complaint;
    if (place < teams.size() && first + place < count) {
      const Prompt& prompt = request.prompts[first + place];
      reply = server.answer(prompt);
      if (team.ranks().front() == world.rank()) line = reply_line(prompt, reply);
      if (reply.status != Status::kOk)
        complaint = fmt::format("{} stops at prompt {}: {}", arm.name(), prompt.number, reply.reason);
    }
    bench.watchdog.enter("saving the answers");
    const std::string lines = join(world.gather(line), "");
    world.agree([&] {
      if (world.rank() == 0) save(lines);
    });
    if (const auto message = world.first(complaint)) {
      if (world.rank() == 0) tell(*message);
      return world.any(reply.status == Status::kWrong) ? Outcome::kFail : Outcome::kIncomplete;
    }
  }
  return Outcome::kPass;
}

}  // namespace rankbench
