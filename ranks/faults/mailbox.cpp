#include "ranks/faults/mailbox.hpp"

#include <algorithm>

namespace rankbench {
namespace {

/// Or has failed.
bool is_done(MPI_Request& request) {
  int done = 0;
  return MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
}

}  // namespace

Mailbox::Mailbox(const Group& world) {
  MPI_Comm_dup(world.native(), &comm_);
  MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
}

/// Messages are still on their way, so neither their memory nor the communicator is freed.
Mailbox::~Mailbox() {
  leaving_.splice(leaving_.end(), arriving_);
  keep_for_ever(std::make_shared<std::list<Transfer>>(std::move(leaving_)));
}

void Mailbox::post(int to, int kind, std::string bytes) {
  const auto is_alike = [&](const Transfer& other) { return other.message.from == to && other.message.kind == kind; };
  if (std::any_of(leaving_.begin(), leaving_.end(), is_alike)) return;
  Transfer& transfer = leaving_.emplace_back(Transfer{{to, kind, std::move(bytes)}});
  const std::string& sent = transfer.message.bytes;
  MPI_Isend(sent.data(), static_cast<int>(sent.size()), MPI_BYTE, to, kind, comm_, &transfer.request);
}

std::vector<Mailbox::Message> Mailbox::collect() {
  leaving_.remove_if([](Transfer& transfer) { return is_done(transfer.request); });
  // A probe that finds nothing moves messages in from the network, which only the next one sees.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Message handle = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, &handle, &status);
    misses = found != 0 ? 0 : misses + 1;
    if (found == 0) continue;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    Transfer& transfer = arriving_.emplace_back(Transfer{{status.MPI_SOURCE, status.MPI_TAG, std::string(size, 0)}});
    MPI_Imrecv(transfer.message.bytes.data(), size, MPI_BYTE, &handle, &transfer.request);
  }
  std::vector<Message> messages;
  arriving_.remove_if([&](Transfer& transfer) {
    int done = 0;
    if (MPI_Test(&transfer.request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) return true;
    if (done != 0) messages.push_back(std::move(transfer.message));
    return done != 0;
  });
  return messages;
}

}  // namespace rankbench
