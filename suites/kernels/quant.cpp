// What each format saves and loses, and what multiplying it packed gains over unpacking it first.
#include <fmt/format.h>

#include "kernels/quant/unpack.hpp"
#include "suites/kernels/quant_workloads.hpp"

namespace rankbench {
namespace {

std::vector<MatrixShape> shapes_for(const KernelOptions& options, const Machine& machine) {
  if (!options.shapes.empty()) return options.shapes;
  std::vector<MatrixShape> shapes{machine.on_gpus ? MatrixShape{14336, 4096} : MatrixShape{2048, 2048}};
  if (options.all_shapes) shapes.insert(shapes.end(), {{2048, 2048}, {8192, 2048}});
  if (options.all_shapes && machine.on_gpus) shapes.insert(shapes.end(), {{4096, 14336}, {248320, 2048}});
  return shapes;
}

Case quant_case(Format format, MatrixShape shape, bool unpacks, const Machine& machine) {
  const int64_t bytes = format.matrix_bytes(shape.rows, shape.cols);
  const int64_t unpacked_bytes = unpacked_format(machine.on_gpus).matrix_bytes(shape.rows, shape.cols);
  const char* library = machine.on_gpus ? "cublaslt" : "openblas";
  return {.name = fmt::format("quant/{}/{}x{}{}", format.name(), shape.rows, shape.cols, unpacks ? "/unpack" : ""),
          .provider = unpacks ? library : "native",
          .params = {{{"format", format.name()}, {"rows", shape.rows}, {"cols", shape.cols}, {"unpack", unpacks}}},
          .in_main_job = false,
          .least_bytes = bytes + (unpacks ? unpacked_bytes : 0)};
}

class QuantSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "quant"; }
  [[nodiscard]] std::string description() const override {
    return "each format's size and error, and its matvec packed and unpacked: quant/FORMAT/ROWSxCOLS[/unpack]";
  }
  [[nodiscard]] bool must_be_named() const override { return true; }

  /// As in `matvec`, a shape and a format must fit only if the user named both.
  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    const KernelOptions& chosen = options.kernels;
    std::vector<Case> cases;
    for (const MatrixShape shape : shapes_for(chosen, machine)) {
      for (const Format format : chosen.formats.empty() ? Format::all() : chosen.formats) {
        if (chosen.formats.empty() && shape.cols % format.block_cols() != 0) continue;
        for (const bool unpacks : {false, true}) cases.push_back(quant_case(format, shape, unpacks, machine));
      }
    }
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const Format format = Format::named(item.params.text("format"));
    const MatrixShape shape{item.params.small_integer("rows"), item.params.small_integer("cols")};
    return item.provider == "native" ? packed_workload(format, shape, bench) : unpacking_workload(format, shape, bench);
  }
};

}  // namespace

std::unique_ptr<Suite> quant_suite() { return std::make_unique<QuantSuite>(); }

}  // namespace rankbench
