#include "suites/fabric/exchange.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "suites/fabric/collective.hpp"

namespace rankbench {
namespace {

uint8_t* at(const std::shared_ptr<void>& memory, int64_t offset) {
  return static_cast<uint8_t*>(memory.get()) + offset;
}

}  // namespace

Verified verify_pattern(Device& device, const Pattern& pattern, const Slots& slots, bool corrupt) {
  if (corrupt) {
    uint8_t byte = 0;
    device.copy(&byte, slots.start, 1);
    byte ^= 1U;
    device.copy(slots.start, &byte, 1);
  }
  const Mismatches found = pattern.compare(slots);
  Comparison comparison("bit-exact", 0);
  comparison.require(found.count == 0,
                     fmt::format("{} wrong; element {} is {:#x}, expected {:#x}", counted(found.count, "element"),
                                 found.index, found.actual, found.expected));
  return {comparison.result(), found.count};
}

Exchange::Exchange(const Params& params, const Bench& bench, Team& team, Shape shape, Buffers buffers)
    : Exchange(collective_case_of(params), bench.device, team.communicator(), team.group(), bench.options.seed, shape,
               std::move(buffers)) {}

Exchange::Exchange(const CollectiveCase& item, Device& device, Communicator& communicator, const Group& group,
                   uint64_t seed, Shape shape, Buffers buffers)
    : item_(item),
      device_(device),
      communicator_(communicator),
      rank_(group.rank()),
      shape_(shape),
      type_(find_element_type(item.type).value()),
      size_(collective_size(item.collective, item.bytes, type_.bytes, group.size())),
      payload_(item, group.size(), seed),
      input_(device, type_.bytes, payload_.input(rank_)),
      output_(device, type_.bytes, payload_.output(rank_)),
      buffers_(std::move(buffers)) {
  if (size_.bytes == 0) throw Unsupported("the size rounds down to 0, so there is nothing to send");
  if (item.root >= group.size()) throw Unsupported(fmt::format("the group has no rank {} to be the root", item.root));
  if (!buffers_.sent && uses_sent()) buffers_.sent = communicator.allocate(device, shape.slots * size_.bytes);
  if (!buffers_.received) buffers_.received = communicator.allocate(device, output_slots() * size_.bytes);
  for (int slot = 0; slot < output_slots(); ++slot) launches_.push_back(prepare(slot));
}

bool Exchange::overlap_is_undefined() const {
  return item_.in_place && (item_.collective == Collective::kAllToAll || item_.collective == Collective::kSendRecv);
}

uint8_t* Exchange::input_of(int slot) const {
  if (!item_.in_place) return at(buffers_.sent, slot % shape_.slots * size_.bytes);
  const bool is_share = payload_.divides_output() && !payload_.divides_input();
  return at(buffers_.received, slot * size_.bytes + (is_share ? rank_ * size_.count * type_.bytes : 0));
}

uint8_t* Exchange::output_of(int slot) const {
  const bool is_share = item_.in_place && payload_.divides_input() && !payload_.divides_output();
  return at(buffers_.received, slot * size_.bytes + (is_share ? rank_ * size_.count * type_.bytes : 0));
}

Launch Exchange::prepare(int slot) const {
  CollectiveCall call{
      item_.collective, input_of(slot),        output_of(slot), size_.count, type_, find_reduction(item_.op).value(),
      item_.root,       Payload::factor(rank_)};
  // Such a call is right only if its input is set aside first. nccl-tests times it without, and on GPUs so do all
  // calls here but the last, which keeps the copy's share of the time small.
  const bool is_last = shape_.checked && slot == output_slots() - 1;
  if (!overlap_is_undefined() || (device_.info().is_gpu() && !is_last)) return communicator_.prepare(call);
  void* aside = at(buffers_.sent, slot % shape_.slots * size_.bytes);
  call.from = aside;
  return in_sequence({device_.prepare(Transfer{input_of(slot), aside, size_.bytes}), communicator_.prepare(call)});
}

void Exchange::register_buffers(Registration kind) {
  if (kind == Registration::kNone) return;
  if (uses_sent())
    registrations_.push_back(communicator_.register_memory({buffers_.sent.get(), shape_.slots * size_.bytes}, kind));
  registrations_.push_back(
      communicator_.register_memory({buffers_.received.get(), output_slots() * size_.bytes}, kind));
}

void Exchange::reset() {
  turn_ += shape_.slots;
  device_.fill(buffers_.received.get(), 0xFF, output_slots() * size_.bytes);
  input_.fill({input_of(0), size_.count, shape_.slots, size_.bytes, turn_});
  if (item_.in_place && shape_.checked)
    input_.fill({input_of(shape_.slots), size_.count, shape_.slots, size_.bytes, turn_});
}

void Exchange::call(int index, bool last) const {
  const int from_the_end = shape_.calls - index;
  if (!last || !shape_.checked || from_the_end > shape_.slots) return call_unchecked(index);
  launches_[output_slots() - from_the_end]();
}

int Exchange::checked_calls(int calls_made) const {
  if (!shape_.checked) return 0;
  return overlap_is_undefined() && device_.info().is_gpu() ? 1 : std::min(calls_made, shape_.slots);
}

Verified Exchange::verify(int calls_made, bool corrupt) const {
  const int slots = checked_calls(calls_made);
  const int first = output_slots() - slots;
  // A rank that only sends must still have its input.
  const bool receives = payload_.has_output(rank_);
  return verify_pattern(
      device_, receives ? output_ : input_,
      {receives ? output_of(first) : input_of(first), size_.count, slots, size_.bytes, turn_ + first - shape_.slots},
      corrupt);
}

void Exchange::describe(Record& record) const {
  record.params.values["bytes"] = size_.bytes;
  record.params.values["count"] = size_.count;
}

}  // namespace rankbench
