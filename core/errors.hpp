#pragma once

#include <stdexcept>

namespace rankbench {

/// Bad usage or input, found before anything ran.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The device cannot do this work at all. Its case is skipped, which no other failure ever is.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A CUDA, cuBLASLt or NCCL call failed.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rankbench
