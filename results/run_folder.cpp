#include "results/run_folder.hpp"

#include <fmt/chrono.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "results/schema.hpp"

namespace rankbench {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJournalName = "journal.jsonl";
constexpr const char* kRunName = "run.json";
constexpr size_t kLargestFile = 2 * kGiB;

}  // namespace

fs::path file_of_run(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_directory(path, unreadable)) return path;
  for (const char* name : {kRunName, kJournalName}) {
    if (fs::exists(path / name, unreadable)) return path / name;
  }
  throw UsageError(fmt::format("{} holds no run: it has neither {} nor {}", path.string(), kRunName, kJournalName));
}

RunFolder::RunFolder(fs::path path, const Run& start) : path_(std::move(path)) {
  const auto refusal = [&](const std::string& cause) {
    return UsageError(fmt::format("cannot write the run to '{}': {}; choose another --out", path_.string(), cause));
  };
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) throw refusal(error.message());
  const std::string used = "it already holds a run";
  if (fs::exists(path_ / kRunName, error)) throw refusal(used);
  try {
    journal_ = std::make_unique<OutputFile>(path_ / kJournalName, OutputFile::IfPresent::kFail);
    journal_->append(journal_start_line(start));
  } catch (const std::system_error& failure) {
    if (journal_) fs::remove(path_ / kJournalName, error);
    throw refusal(failure.code() == std::errc::file_exists ? used : failure.code().message());
  }
}

RunFolder RunFolder::with_dated_name(const Run& start) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const std::string stem = fmt::format("rankbench-{:%Y%m%d-%H%M%S}", local);
  std::string name = stem;
  std::error_code error;
  // Creating the folder claims the name, also against a job that starts in the same second.
  for (int copy = 2; !fs::create_directory(name, error) && !error; ++copy) name = fmt::format("{}-{}", stem, copy);
  return {name, start};
}

void RunFolder::append(const std::vector<Record>& records) {
  std::string lines;
  for (const Record& record : records) lines += journal_record_line(record);
  journal_->append(lines);
}

void RunFolder::expect_end(const RunInfo* info) {
  journal_->set_postscript(info != nullptr ? journal_end_line(*info) : "");
}

void RunFolder::finish(const Run& run) {
  write_run_file(path_, run);
  journal_->append(journal_end_line(run.info, run.verdict));
}

void write_whole_file(const fs::path& path, const TextWriter& write) {
  const fs::path draft = path.string() + ".part";
  try {
    OutputFile file(draft, OutputFile::IfPresent::kReplace);
    write_in_pieces(write, [&](std::string_view piece) { file.append(piece); });
    fs::rename(draft, path);
  } catch (const std::system_error&) {
    std::error_code absent;
    fs::remove(draft, absent);
    throw;
  }
}

void write_run_file(const fs::path& folder, const Run& run) {
  write_whole_file(folder / kRunName, [&](std::ostream& out) { write_run(out, run); });
}

Run load_run(const fs::path& path, const RecordTrimmer& trim) {
  const fs::path file = file_of_run(path);
  try {
    const auto reader =
        lower_case(file.extension().string()) == ".jsonl" ? journal_reader(trim) : run_file_reader(trim);
    read_text_file(file, kLargestFile, [&](std::string_view piece) { reader->feed(piece); });
    return reader->finish();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot read {}: {}", file.string(), error.what()));
  }
}

}  // namespace rankbench
