// Messages between watchdogs. Nothing here waits, and a dead peer is no error.
#pragma once

#include <list>

#include "ranks/group.hpp"

namespace rankbench {

class Mailbox {
 public:
  struct Message {
    int from;
    int kind;
    std::string bytes;
  };

  /// Every rank must call it. Afterwards one thread may use it, whatever the others are doing.
  explicit Mailbox(const Group& world);
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  /// Dropped if a message of this kind to that rank has not yet left.
  void post(int to, int kind, std::string bytes);

  std::vector<Message> collect();

 private:
  struct Transfer {
    Message message;  // `from` is the other rank, whichever way it goes
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::list<Transfer> leaving_;
  std::list<Transfer> arriving_;
};

}  // namespace rankbench
