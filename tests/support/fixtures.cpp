#include "tests/support/fixtures.hpp"

#include <algorithm>
#include <filesystem>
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

std::vector<std::string> checkpoint_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(checkpoint_folder("")))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

KnownLogits known_logits(const std::string& name) {
  const nlohmann::json known = nlohmann::json::parse(std::ifstream(checkpoint_folder(name) + "/logits.json"));
  return {known.at("tokens"), known.at("logits")};
}

}  // namespace rankbench
