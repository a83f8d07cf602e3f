// A file that is written at its end, and that a kill or a full disk leaves with whole pieces only.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace rankbench {

/// Everything but the destructor throws std::system_error, naming the file.
class OutputFile {
 public:
  /// The file must be new.
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// On disk when it returns. It takes the place of any postscript.
  void append(std::string_view text);

  /// Text at the end that the next call takes back. It outlasts a kill, but not a power cut.
  void set_postscript(std::string_view text);

  /// Takes disk space for this many more bytes, where the file system can.
  void reserve(int64_t bytes);

 private:
  void require(bool succeeded) const;

  std::filesystem::path path_;
  int descriptor_;
  int64_t size_ = 0;  // without the postscript
  int64_t reserved_end_ = 0;
  bool has_postscript_ = false;
};

}  // namespace rankbench
