#include "tests/support/fixtures.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

namespace rankbench {

KnownRow known_row(const std::string& name) {
  const nlohmann::json entry = nlohmann::json::parse(std::ifstream("tests/fixtures/formats.json")).at(name);
  const std::string hex = entry.at("bytes");
  KnownRow row{.values = entry.at("values")};
  for (size_t i = 0; i < hex.size(); i += 2) row.bytes.push_back(std::stoi(hex.substr(i, 2), nullptr, 16));
  return row;
}

KnownLogits known_logits(const std::string& model) {
  const nlohmann::json fixture = nlohmann::json::parse(std::ifstream("tests/fixtures/logits.json"));
  const nlohmann::json& entry = fixture.at(model);
  return {fixture.at("logit_stride"), entry.at("tokens"), entry.at("frequencies"),
          entry.at("amplitude"),      entry.at("routes"), entry.at("logits")};
}

}  // namespace rankbench
