// A case's parameters: what its name says, as data, and how it was run. results/run.schema.json describes them.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "core/errors.hpp"

namespace rankbench {

using Param = std::variant<int64_t, double, bool, std::string>;

/// One that a record may lack, and that then reads as 0, false or "".
template <class T>
struct OptionalParam {
  const char* key;
};

struct Params {
  std::map<std::string, Param> values;

  /// These throw UsageError for a key that is absent or of another type.
  [[nodiscard]] int64_t integer(const std::string& key) const { return required<int64_t>(key); }
  [[nodiscard]] int small_integer(const std::string& key) const { return static_cast<int>(integer(key)); }
  [[nodiscard]] std::string text(const std::string& key) const { return required<std::string>(key); }
  [[nodiscard]] bool flag(const std::string& key) const { return required<bool>(key); }

  [[nodiscard]] Params with(const std::map<std::string, Param>& more) const {
    Params all{more};
    all.values.insert(values.begin(), values.end());
    return all;
  }

  template <class T>
  T operator[](OptionalParam<T> param) const {
    if (const T* value = find<T>(param.key)) return *value;
    // JSON does not tell 10.0 from 10.
    if constexpr (std::is_same_v<T, double>) return static_cast<double>((*this)[OptionalParam<int64_t>{param.key}]);
    return {};
  }
  template <class T>
  [[nodiscard]] bool has(OptionalParam<T> param) const {
    return values.contains(param.key);
  }
  template <class T>
  void set(OptionalParam<T> param, std::type_identity_t<T> value) {
    values[param.key] = std::move(value);
  }

 private:
  template <class T>
  [[nodiscard]] const T* find(const std::string& key) const {
    const auto found = values.find(key);
    return found != values.end() ? std::get_if<T>(&found->second) : nullptr;
  }
  template <class T>
  [[nodiscard]] T required(const std::string& key) const {
    if (const T* value = find<T>(key)) return *value;
    throw UsageError("a record's 'params' lack '" + key + "', or have it in another type");
  }
};

namespace param {
constexpr OptionalParam<int64_t> kNodes{"nodes"};                  // that a group of ranks spans
constexpr OptionalParam<int64_t> kGroups{"groups"};                // that ran at once
constexpr OptionalParam<int64_t> kBytesNeeded{"bytes_needed"};     // by a case that did not fit
constexpr OptionalParam<int64_t> kFromLaterRun{"from_later_run"};  // which of a merged run's runs it is from
constexpr OptionalParam<bool> kAlone{"alone"};                     // nothing else used the network meanwhile
constexpr OptionalParam<std::string> kLog{"source"};               // that it was imported from
constexpr OptionalParam<std::string> kMethod{"method"};            // of timing
constexpr OptionalParam<int64_t> kMessageBytes{"bytes"};           // of a collective, after rounding
constexpr OptionalParam<int64_t> kSourceRank{"source"};            // of a peer copy
constexpr OptionalParam<int64_t> kDestinationRank{"destination"};
constexpr OptionalParam<int64_t> kLibraryStatus{"library_status"};  // for a GEMM layout
constexpr OptionalParam<int64_t> kAlgorithms{"algorithms"};
constexpr OptionalParam<std::string> kDigest{"digest"};
constexpr OptionalParam<int64_t> kSeed{"seed"};
constexpr OptionalParam<double> kSeconds{"seconds"};  // that a soak was to last
constexpr OptionalParam<double> kSeriesStep{"series_step_seconds"};
constexpr OptionalParam<std::string> kNoTelemetry{"no_telemetry"};
constexpr OptionalParam<int64_t> kSteps{"steps"};
constexpr OptionalParam<std::string> kWeights{"weights"};
constexpr OptionalParam<std::string> kAllReduce{"all_reduce"};
constexpr OptionalParam<std::string> kNoPeerAllReduce{"no_peer_all_reduce"};
constexpr OptionalParam<std::string> kLinkSource{"link_source"};
constexpr OptionalParam<std::string> kLinkLacksSizes{"link_lacks_sizes"};
constexpr OptionalParam<std::string> kLogitBaseline{"logit_baseline"};
constexpr OptionalParam<std::string> kNoLogitBaseline{"no_logit_baseline"};
constexpr OptionalParam<double> kTpotLimit{"tpot_limit_seconds"};
constexpr OptionalParam<double> kTtftLimit{"ttft_limit_seconds"};
constexpr OptionalParam<std::string> kFullOf{"full_of"};  // "memory" or "batch", if no higher concurrency is possible
constexpr OptionalParam<bool> kSearched{"searched"};      // the concurrency was chosen to meet the limits
}  // namespace param

}  // namespace rankbench
