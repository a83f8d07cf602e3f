#include "results/store/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

namespace rankbench {

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  require(descriptor_ >= 0);
}

OutputFile::~OutputFile() {
  if (reserved_end_ > size_ && !has_postscript_) std::ignore = ftruncate(descriptor_, size_);
  close(descriptor_);
}

void OutputFile::require(bool succeeded) const {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

void OutputFile::append(std::string_view text) {
  set_postscript(text);
  require(fsync(descriptor_) == 0);
  size_ += std::ssize(text);
  has_postscript_ = false;
}

void OutputFile::set_postscript(std::string_view text) {
  if (has_postscript_) {
    require(ftruncate(descriptor_, size_) == 0);
    if (reserved_end_ > size_) fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, size_, reserved_end_ - size_);
  }
  has_postscript_ = !text.empty();
  for (int64_t done = 0; done < std::ssize(text);) {
    const ssize_t written = pwrite(descriptor_, text.data() + done, text.size() - done, size_ + done);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const int cause = errno;
      std::ignore = ftruncate(descriptor_, size_);
      errno = cause;
    }
    require(written >= 0);
    done += written;
  }
}

void OutputFile::reserve(int64_t bytes) {
  if (fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, size_, bytes) == 0) {
    reserved_end_ = size_ + bytes;
  } else {
    require(errno != ENOSPC && errno != EDQUOT);
  }
}

}  // namespace rankbench
