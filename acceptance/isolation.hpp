// From bad results to bad parts: single GPUs first, then each node's fabric, then the network. A group that holds a
// part already found at fault is explained by it.
#pragma once

#include "acceptance/grading.hpp"

namespace rankbench::acceptance {

/// What the groups of one case say about one endpoint.
struct Evidence {
  int sound_groups = 0;
  std::vector<const Subject*> accusers;  // bad groups whose other endpoints are each sound in some group
  bool guilty = false;
};

/// The bad groups among some peers.
struct Inquiry {
  const Peers* peers;
  std::vector<const Subject*> suspects;
  std::vector<const Subject*> explained;  // by a culprit, which could be hiding another
  std::map<Ranks, Evidence> evidence;     // by endpoint
};

/// For a bad group. A rank that is bad on its own needs no reasoning.
struct Blame {
  Culprit kind;
  Ranks ranks;
  const Peers* peers;
  const Subject* subject;  // that shows it
  std::string reasoning;
};

/// Points into the run.
class Isolation {
 public:
  Isolation(const Run& run, const Standards& standards);
  Isolation(const Isolation&) = delete;
  Isolation& operator=(const Isolation&) = delete;

  Fleet fleet;
  std::vector<Peers> peers;
  std::vector<Inquiry> inquiries;
  std::vector<Blame> blames;
  std::set<int> culprits;
  std::set<int> benched;  // the culprits that spoil any group they are in

 private:
  void suspect_single_ranks(const Peers& singles);
  void inquire(const Peers& groups);
  void blame_guilty(const Peers& groups, const std::map<Ranks, Evidence>& evidence);
  void blame_unexplained(size_t first_inquiry);
  void convict(const Ranks& ranks);
  [[nodiscard]] bool holds_smaller_fault(const Subject& subject) const;

  std::multimap<int, const Subject*> bad_groups_;  // by lowest rank
};

}  // namespace rankbench::acceptance
