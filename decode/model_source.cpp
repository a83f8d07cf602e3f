#include "decode/model_source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "decode/checkpoint.hpp"
#include "decode/tensors.hpp"

namespace rankbench {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestConfig = 4 * kMiB;
constexpr size_t kLongestName = 48;

/// After the file or, for a plain config.json, its folder. It is one part of a case's name, so it is kept plain.
std::string name_of(const fs::path& config) {
  const fs::path whole = fs::absolute(config).lexically_normal();
  fs::path folder = whole.parent_path();
  // Hugging Face's cache: models--OWNER--NAME/snapshots/COMMIT
  const bool cached = folder.parent_path().filename() == "snapshots";
  if (cached) folder = folder.parent_path().parent_path();
  std::string name = lower_case(lower_case(whole.filename().string()) == "config.json" ? folder.filename().string()
                                                                                       : whole.stem().string());
  if (cached && name.starts_with("models--")) name.erase(0, name.rfind("--") + 2);
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '_'; }, '-');
  return name.empty() ? "model" : name.substr(0, kLongestName);
}

Model read_config(const fs::path& file) {
  try {
    if (lower_case(file.extension().string()) == ".safetensors") throw UsageError("to load weights, name their folder");
    Model model = parse_config(read_text_file(file, kLargestConfig));
    model.name = name_of(file);
    return model;
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot use {}: {}", file.string(), error.what()));
  }
}

Model read_folder(const fs::path& folder) {
  Model model = read_config(folder / "config.json");
  try {
    model.checkpoint = Checkpoint::open(folder);
    if (model.checkpoint) check_tensors(model);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot load the weights in {}: {}. For synthetic weights, name its config.json",
                                 folder.string(), error.what()));
  }
  return model;
}

}  // namespace

Model find_model(const std::string& name_or_path) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const Model& model : preset_models()) {
    if (model.name == lower_case(name_or_path)) return model;
    names.push_back(model.name);
  }
  if (fs::is_directory(name_or_path, unreadable)) return read_folder(name_or_path);
  if (fs::exists(name_or_path, unreadable)) return read_config(name_or_path);
  throw UsageError(fmt::format("unknown model '{}'; the models are {}, or the path of a config.json or its folder",
                               name_or_path, join(names, ", ")));
}

}  // namespace rankbench
