// MPI's default error handler ends the job, so no call here has a status to check.
#include "ranks/group.hpp"

#include <numeric>

#include "core/errors.hpp"

namespace rankbench {
namespace {

std::shared_ptr<MPI_Comm> owned_comm() {
  const auto release = [](MPI_Comm* comm) {
    MPI_Comm_free(comm);
    delete comm;
  };
  return {new MPI_Comm(MPI_COMM_NULL), release};
}

/// Strings of different lengths, end to end.
struct Pieces {
  std::vector<int> sizes;
  std::vector<int> offsets;
  std::string joined;

  explicit Pieces(std::vector<int> piece_sizes) : sizes(std::move(piece_sizes)), offsets(sizes.size()) {
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
    joined.resize(std::accumulate(sizes.begin(), sizes.end(), size_t{0}));
  }

  [[nodiscard]] std::vector<std::string> apart() const {
    std::vector<std::string> pieces;
    for (size_t i = 0; i < sizes.size(); ++i) pieces.push_back(joined.substr(offsets[i], sizes[i]));
    return pieces;
  }
};

}  // namespace

Group::Group(std::shared_ptr<MPI_Comm> comm) : comm_(std::move(comm)) {
  MPI_Comm_rank(*comm_, &rank_);
  MPI_Comm_size(*comm_, &size_);
}

Group Group::world() { return Group(std::make_shared<MPI_Comm>(MPI_COMM_WORLD)); }

Group Group::split(int colour) const {
  auto comm = owned_comm();
  MPI_Comm_split(*comm_, colour, rank_, comm.get());
  return Group(comm);
}

Group Group::split_by_node() const {
  auto comm = owned_comm();
  MPI_Comm_split_type(*comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, comm.get());
  return Group(comm);
}

void Group::barrier() const { MPI_Barrier(*comm_); }

bool Group::any(bool value) const { return max(value ? 1 : 0) > 0; }

std::vector<double> Group::max_each(std::vector<double> values) const {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_MAX, *comm_);
  return values;
}

std::string Group::broadcast(std::string bytes, int from) const {
  auto size = static_cast<int>(bytes.size());
  MPI_Bcast(&size, 1, MPI_INT, from, *comm_);
  bytes.resize(size);
  MPI_Bcast(bytes.data(), size, MPI_BYTE, from, *comm_);
  return bytes;
}

std::vector<std::string> Group::gather(const std::string& bytes) const {
  const auto size = static_cast<int>(bytes.size());
  std::vector<int> sizes(rank_ == 0 ? size_ : 0);
  MPI_Gather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, *comm_);
  Pieces all(sizes);
  MPI_Gatherv(bytes.data(), size, MPI_BYTE, all.joined.data(), all.sizes.data(), all.offsets.data(), MPI_BYTE, 0,
              *comm_);
  return all.apart();
}

std::vector<std::string> Group::all_gather(const std::string& bytes) const {
  const auto size = static_cast<int>(bytes.size());
  std::vector<int> sizes(size_);
  MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, *comm_);
  Pieces all(sizes);
  MPI_Allgatherv(bytes.data(), size, MPI_BYTE, all.joined.data(), all.sizes.data(), all.offsets.data(), MPI_BYTE,
                 *comm_);
  return all.apart();
}

std::optional<std::string> Group::first(const std::optional<std::string>& message) const {
  const auto lowest = static_cast<int>(min(message ? rank_ : size_));
  if (lowest == size_) return std::nullopt;
  return broadcast(message.value_or(""), lowest);
}

void Group::agree(const std::function<void()>& step) const {
  constexpr char kUsage = 'u';
  constexpr char kOther = 'e';
  std::optional<std::string> failure;
  try {
    step();
  } catch (const UsageError& error) {
    failure = kUsage + std::string(error.what());
  } catch (const std::exception& error) {
    failure = kOther + std::string(error.what());
  }
  if (const auto agreed = first(failure)) throw AgreedFailure(agreed->substr(1), agreed->front() == kUsage);
}

}  // namespace rankbench
