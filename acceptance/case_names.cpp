#include "acceptance/case_names.hpp"

#include <fnmatch.h>

#include "core/text.hpp"

namespace rankbench::acceptance {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
}

std::string_view suite_of(std::string_view name) { return name.substr(0, name.find('/')); }

std::string family_of(const std::string& name) {
  constexpr size_t kSizePiece = 3;
  if (!is_collective(name)) return name;
  std::vector<std::string> pieces = split(name, '/');
  if (pieces.size() > kSizePiece) pieces.erase(pieces.begin() + kSizePiece);
  return join(pieces, "/");
}

std::optional<CollectiveCase> parse_collective_name(const std::string& name) {
  const std::vector<std::string> pieces = split(name, '/');
  if (pieces.size() != 4 || !is_collective(name)) return std::nullopt;
  const std::optional<Collective> collective = find_collective(pieces[1]);
  const std::optional<ElementType> type = find_element_type(pieces[2]);
  const int64_t bytes = parse_integer(pieces[3]).value_or(0);
  if (!collective || !type || bytes <= 0) return std::nullopt;
  return CollectiveCase{*collective, std::string(type->name), bytes};
}

std::optional<CollectiveCase> collective_in(const std::string& name) {
  const std::vector<std::string> pieces = split(name, '/');
  if (pieces.size() < 4) return std::nullopt;
  std::optional<CollectiveCase> item = parse_collective_name(join({pieces.begin(), pieces.begin() + 4}, "/"));
  for (size_t i = 4; item && i < pieces.size(); ++i) {
    if (find_reduction(pieces[i])) item->op = pieces[i];
    if (pieces[i].starts_with("root")) item->root = static_cast<int>(parse_integer(pieces[i].substr(4)).value_or(0));
    item->in_place = pieces[i] == "in-place";
  }
  return item;
}

Dimension rate_dimension(std::string_view name) {
  const std::string_view suite = suite_of(name);
  if (suite == "gemm" || suite == "grouped_gemm" || suite == "soak" || name.starts_with("attention/prefill"))
    return Dimension::kFlopRate;
  return suite == "decode" || suite == "prefill" || suite == "stack" ? Dimension::kTokenRate : Dimension::kByteRate;
}

}  // namespace rankbench::acceptance
