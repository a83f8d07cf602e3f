// Streaming through device memory, and copies to and from the host. Every value of every output is checked.
#include <numeric>

#include "core/units.hpp"
#include "kernels/reference/reference.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {
namespace {

constexpr int kCols = 1 << 18;  // arrays are made and checked as rows of 1 MiB
constexpr float kFactor = 1.37F;

/// An array of random f32 values that the host can make again.
struct Operand {
  Synthetic source;
  Array<float> values;

  Operand(const Bench& bench, std::string_view name, int64_t rows)
      : source(random_values(bench.options.seed, name, kCols)),
        values(synthetic_array<float>(bench.device, kF32, source, rows, kCols)) {}

  [[nodiscard]] const uint32_t* words() const { return reinterpret_cast<const uint32_t*>(values.data()); }
};

/// The rows of each of `arrays` arrays: on a GPU `gpu_bytes` in all, and anywhere enough to outrun the cache.
int64_t rows_each(const Device& device, int64_t gpu_bytes, int arrays) {
  const int64_t bytes = std::max(device.info().is_gpu() ? gpu_bytes : 256 * kMiB, 4 * device.info().cache_bytes);
  return ceil_div(bytes / arrays, kMiB);
}

Work streaming(const Device& device, int64_t bytes, int64_t flops = 0) {
  return {bytes, flops, plan_rotation(device.info(), bytes).launches_per_sample};
}

/// Calls `expected(row)` for a function from column to Dot, and compares every value with it.
template <class Expected>
Check compare_all(const Array<float>& actual, const char* method, double bound, const Expected& expected) {
  Comparison comparison(method, bound);
  for (int64_t row = 0; row < actual.size() / kCols; ++row) {
    const std::vector<float> values = actual.download(row * kCols, kCols);
    const auto expected_at = expected(row);
    for (int col = 0; col < kCols; ++col) {
      const reference::Dot wanted = expected_at(col);
      comparison.add("element", row * kCols + col, values[col], wanted.value, wanted.magnitude);
    }
  }
  return comparison.result();
}

Check compare_copy(const Array<float>& copy, const Synthetic& source) {
  return compare_all(copy, "bit-exact", 0, [&](int64_t row) {
    return [values = source.row(row)](int col) { return reference::Dot{values.value(col), 1}; };
  });
}

class Read final : public Replay {
 public:
  explicit Read(const Bench& bench)
      : Replay(bench.device),
        from_(bench, "a", rows_each(device(), 2 * kGiB, 1)),
        checksums_(device(), kChecksumParts) {
    arrange(streaming(device(), from_.values.bytes()),
            {device().prepare(ReadWords{from_.words(), from_.values.size(), checksums_.data()})}, {checksums_.range()});
  }

 private:
  /// An integer sum, since one in floating point would not miss a single word.
  [[nodiscard]] Check compare() const override {
    uint32_t expected = 0;
    for (int64_t row = 0; row < from_.values.size() / kCols; ++row) {
      const SyntheticRow values = from_.source.row(row);
      for (int col = 0; col < kCols; ++col) expected += bits_as<uint32_t>(values.value(col));
    }
    const std::vector<uint32_t> parts = checksums_.download();
    Comparison comparison("checksum", 0);
    comparison.add("checksum", 0, std::accumulate(parts.begin(), parts.end(), 0U), expected, 0x1p32);
    return comparison.result();
  }

  Operand from_;
  Array<uint32_t> checksums_;
};

class Copy final : public Replay {
 public:
  explicit Copy(const Bench& bench)
      : Replay(bench.device), from_(bench, "a", rows_each(device(), 2 * kGiB, 2)), to_(device(), from_.values.size()) {
    const CopyWords copy{from_.words(), reinterpret_cast<uint32_t*>(to_.data()), to_.size()};
    arrange(streaming(device(), 2 * to_.bytes()), {device().prepare(copy)}, {to_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override { return compare_copy(to_, from_.source); }

  Operand from_;
  Array<float> to_;
};

class Scale final : public Replay {
 public:
  explicit Scale(const Bench& bench)
      : Replay(bench.device), c_(bench, "c", rows_each(device(), 2 * kGiB, 2)), out_(device(), c_.values.size()) {
    const Triad scale{nullptr, c_.values.data(), kFactor, out_.data(), out_.size()};
    arrange(streaming(device(), 2 * out_.bytes(), out_.size()), {device().prepare(scale)}, {out_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    return compare_all(out_, "fp64", 0x1p-24, [&](int64_t row) {
      return [c = c_.source.row(row)](int col) {
        const double scaled = double{kFactor} * c.value(col);
        return reference::Dot{scaled, std::abs(scaled)};
      };
    });
  }

  Operand c_;
  Array<float> out_;
};

/// STREAM's triad, or with a factor of 1 its add.
class TriadSum final : public Replay {
 public:
  TriadSum(const Bench& bench, float factor)
      : Replay(bench.device),
        factor_(factor),
        b_(bench, "b", rows_each(device(), 2 * kGiB, 3)),
        c_(bench, "c", b_.values.size() / kCols),
        out_(device(), b_.values.size()) {
    const Triad triad{b_.values.data(), c_.values.data(), factor, out_.data(), out_.size()};
    const int64_t flops = (factor == 1 ? 1 : 2) * out_.size();
    arrange(streaming(device(), 3 * out_.bytes(), flops), {device().prepare(triad)}, {out_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    return compare_all(out_, "fp64", 0x1p-22, [&](int64_t row) {
      return [this, b = b_.source.row(row), c = c_.source.row(row)](int col) {
        const double base = b.value(col);
        const double scaled = double{factor_} * c.value(col);
        return reference::Dot{base + scaled, std::abs(base) + std::abs(scaled)};
      };
    });
  }

  float factor_;
  Operand b_;
  Operand c_;
  Array<float> out_;
};

class HostCopy final : public Replay {
 public:
  HostCopy(const Bench& bench, bool to_device)
      : Replay(bench.device),
        made_(bench, "a", rows_each(device(), 256 * kMiB, 1)),
        pinned_(device(), made_.values.size(), MemoryKind::kPinnedHost),
        to_(to_device ? made_.values : pinned_) {
    device().copy(pinned_.data(), made_.values.data(), pinned_.bytes());
    const Transfer transfer{(to_device ? pinned_ : made_.values).data(), to_.data(), to_.bytes()};
    arrange({.bytes = to_.bytes(), .limit = Limit::kLink}, {device().prepare(transfer)}, {to_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override { return compare_copy(to_, made_.source); }

  Operand made_;
  Array<float> pinned_;
  Array<float> to_;
};

class BandwidthSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "bandwidth"; }
  [[nodiscard]] std::string description() const override {
    return "device memory, and copies from and to pinned host memory";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& machine) const override {
    std::vector<Case> cases;
    for (const std::string kind : {"read", "copy", "scale", "add", "triad", "host_to_device", "device_to_host"}) {
      const bool with_host = kind.find("host") != std::string::npos;
      if (with_host && !machine.on_gpus) continue;
      // A CPU core is limited by its misses in flight, and writes do not count against those: reads are no ceiling for
      // them.
      const bool like_reading = machine.on_gpus ? !with_host : kind == "read";
      cases.push_back({.name = "bandwidth/" + kind,
                       .params = {{{"kind", kind}}},
                       .wants_ceiling = like_reading,
                       .in_main_job = kind != "scale" && kind != "add"});
    }
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const std::string kind = item.params.text("kind");
    if (kind == "read") return std::make_unique<Read>(bench);
    if (kind == "copy") return std::make_unique<Copy>(bench);
    if (kind == "scale") return std::make_unique<Scale>(bench);
    if (kind == "add") return std::make_unique<TriadSum>(bench, 1);
    if (kind == "triad") return std::make_unique<TriadSum>(bench, kFactor);
    return std::make_unique<HostCopy>(bench, kind == "host_to_device");
  }
};

}  // namespace

std::unique_ptr<Suite> bandwidth_suite() { return std::make_unique<BandwidthSuite>(); }

}  // namespace rankbench
