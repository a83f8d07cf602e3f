#include "decode/model/source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/errors.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "decode/model/checkpoint.hpp"
#include "decode/model/stored_tensors.hpp"
#include "decode/model/tensors.hpp"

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

struct ModelSource {
  std::string name;
  std::string config;  // its text; none for a preset
  std::string folder;  // if it has weights
};

void fields(json::Fields& field, ModelSource& source) {
  field.required("name", source.name);
  field.required("config", source.config);
  field.required("folder", source.folder);
}

ModelSource read_config(const fs::path& file) {
  try {
    if (lower_case(file.extension().string()) == ".safetensors") throw UsageError("to load weights, name their folder");
    ModelSource source{name_of(file), read_text_file(file, kLargestConfig)};
    parse_config(source.config);
    return source;
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot use {}: {}", file.string(), error.what()));
  }
}

template <class Open>
auto opening_weights(const fs::path& folder, const Open& open) {
  try {
    return open();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot load the weights in {}: {}. For synthetic weights, name its config.json",
                                 folder.string(), error.what()));
  }
}

ModelSource source_of(const std::string& name_or_path) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const Model& model : preset_models()) {
    if (model.name == lower_case(name_or_path)) return {model.name};
    names.push_back(model.name);
  }
  if (fs::is_directory(name_or_path, unreadable)) {
    ModelSource source = read_config(fs::path(name_or_path) / "config.json");
    if (opening_weights(name_or_path, [&] { return Checkpoint::is_in(name_or_path); })) source.folder = name_or_path;
    return source;
  }
  if (fs::exists(name_or_path, unreadable)) return read_config(name_or_path);
  throw UsageError(fmt::format("unknown model '{}'; the models are {}, or the path of a config.json or its folder",
                               name_or_path, join(names, ", ")));
}

}  // namespace

std::string read_model(const std::string& name_or_path) { return json::pack(source_of(name_or_path)); }

Model open_model(const std::string& bytes) {
  const auto source = json::unpack<ModelSource>(bytes);
  if (source.config.empty()) {
    return *std::find_if(preset_models().begin(), preset_models().end(),
                         [&](const Model& preset) { return preset.name == source.name; });
  }
  Model model = parse_config(source.config);
  model.name = source.name;
  if (source.folder.empty()) return model;
  opening_weights(source.folder, [&] {
    model.checkpoint = Checkpoint::open(source.folder, source.config);
    if (!model.checkpoint)
      throw UsageError("there are none on this host. Weights are too large to send, so every host needs the folder");
    refuse_packed_weights(*model.checkpoint);
    model.tied_head = model.tied_head && !has_own_head(*model.checkpoint);
    check_tensors(model);
  });
  return model;
}

Model find_model(const std::string& name_or_path) { return open_model(read_model(name_or_path)); }

}  // namespace rankbench
