#include "results/run_folder.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <sstream>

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

void write_through(std::FILE* file, const std::string& text, const fs::path& path) {
  if (file == nullptr || std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0 ||
      fsync(fileno(file)) != 0) {
    throw std::system_error(errno, std::generic_category(), fmt::format("cannot write {}", path.string()));
  }
}

fs::path file_of_run(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_directory(path, unreadable)) return path;
  for (const char* name : {kRunName, kJournalName}) {
    if (fs::exists(path / name, unreadable)) return path / name;
  }
  throw UsageError(fmt::format("{} holds no run: it has neither {} nor {}", path.string(), kRunName, kJournalName));
}

}  // namespace

RunFolder::RunFolder(fs::path path, const Run& start) : path_(std::move(path)) {
  const auto refusal = [&](const std::string& cause) {
    return UsageError(fmt::format("cannot write the run to '{}': {}; choose another --out", path_.string(), cause));
  };
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) throw refusal(error.message());
  const std::string used = "it already holds a run";
  if (fs::exists(path_ / kRunName, error)) throw refusal(used);
  journal_.reset(std::fopen((path_ / kJournalName).c_str(), "wx"));  // "x": fail if it exists
  if (!journal_) throw refusal(errno == EEXIST ? used : std::generic_category().message(errno));
  try {
    write_through(journal_.get(), journal_start_line(start), path_ / kJournalName);
  } catch (const std::system_error& failure) {
    fs::remove(path_ / kJournalName, error);
    throw refusal(failure.code().message());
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
  write_through(journal_.get(), lines, path_ / kJournalName);
}

void RunFolder::finish(const Run& run) {
  std::ostringstream json;
  write_run(json, run);
  const fs::path draft = path_ / "run.json.part";
  write_through(File(std::fopen(draft.c_str(), "w"), std::fclose).get(), json.str(), draft);
  fs::rename(draft, path_ / kRunName);
  // A journal with a gap must not claim to be whole.
  if (std::ferror(journal_.get()) == 0) write_through(journal_.get(), journal_end_line(run.info), path_ / kJournalName);
}

Run load_run(const fs::path& path) {
  const fs::path file = file_of_run(path);
  try {
    const std::string text = read_text_file(file, kLargestFile);
    return lower_case(file.extension().string()) == ".jsonl" ? parse_journal(text) : parse_run(text);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("cannot read {}: {}", file.string(), error.what()));
  }
}

}  // namespace rankbench
