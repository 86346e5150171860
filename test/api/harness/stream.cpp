// Posts and checks the operations of a stream. Both ends derive sizes and payloads from an index.
#include "stream.hpp"

#include <rdma/fi_atomic.h>

#include <algorithm>
#include <cstring>

#include "hosts.hpp"

namespace tether::test {
namespace {

constexpr size_t kStreamWindow = 8;
constexpr size_t kStreamLongest = kMiB + 3;
constexpr uint64_t kFirstLaneOffset = 64;  // The counter comes before it.
constexpr uint64_t kIncrement = 1;
constexpr unsigned kStepsBeforeSleep = 200;

// Both sides of each link's eager limit. The longest is rare, or it would take nearly all of the time.
size_t stream_size(uint64_t index) {
  constexpr size_t kSizes[] = {kSmall,       0,   kLarge,    1, 4 * kKiB, 64 * kKiB + 1, 8,
                               8 * kKiB + 1, 999, 64 * kKiB, 31};
  return index % 23 == 4 ? kStreamLongest : kSizes[index % std::size(kSizes)];
}

uint64_t word_in(const Buffer& buffer) {
  uint64_t word = 0;
  std::memcpy(&word, buffer.data(), sizeof word);
  return word;
}

bool was_posted(ssize_t result) {
  if (result != -FI_EAGAIN) check_ok(result, "posting an operation of the stream");
  return result == 0;
}

}  // namespace

Stream::Stream(const Host* host, fid_domain* domain, const fi_info& info, fid_ep* endpoint, fid_cq* cq,
               fi_addr_t peer, Lengths lengths)
    : host_(host),
      ep_(endpoint),
      cq_(cq),
      peer_(peer),
      lengths_(lengths),
      region_(domain, info, kFirstLaneOffset + std::size(lanes_) * kStreamLongest) {
  std::memset(region_.bytes(), 0, sizeof(uint64_t));
}

Stream::Stream(const Domain& domain, fid_ep* endpoint, fid_cq* cq, fi_addr_t peer, Lengths lengths)
    : Stream(domain.host, domain.domain.get(), *domain.info, endpoint, cq, peer, lengths) {}

Stream::Stream(const Endpoint& endpoint, fi_addr_t peer, Lengths lengths)
    : Stream(endpoint.host(), endpoint.domain(), endpoint.info(), endpoint.ep(), endpoint.cq(), peer,
             lengths) {}

size_t Stream::size_of(uint64_t index) const {
  return lengths_ == Lengths::kOftenStriped && index % 3 == 0 ? kStreamLongest - index % 4096
                                                              : stream_size(index);
}

void Stream::step() {
  const Inside inside(host_);
  file_completions(cq_);
  receive();
  add();
  for (size_t i = 0; i < std::size(lanes_); ++i)
    write_and_read(lanes_[i], kFirstLaneOffset + i * kStreamLongest);
  send();
}

bool Stream::is_over() const { return has_sent_last_ && sends_.empty() && has_received_last_; }

uint64_t Stream::least_of_a_kind() const {
  return std::min({sent_ - sends_.size(), received_, added_ - adds_.size(), lanes_[0].steps / 2});
}

std::string Stream::summary() const {
  return std::to_string(sent_) + " messages, " + std::to_string(lanes_[0].steps + lanes_[1].steps) +
         " writes and reads, " + std::to_string(added_) + " fetch-adds";
}

bool Stream::has_succeeded(const Operation& operation) {
  if (!operation.done) return false;
  if (operation.entry.err != 0) fail("an operation of the stream failed: " + operation.description);
  ++completed_;
  return true;
}

// A buffer is freed as soon as its send completes, so a link that resends from it is caught.
void Stream::send() {
  for (; !sends_.empty() && has_succeeded(sends_.front()); sends_.pop_front()) sends_.front().buffer.blank();
  if (is_winding_down_) return send_last();
  for (; sends_.size() < kStreamWindow; ++sent_) {
    Transfer& next = sends_.emplace_back(sent_, size_of(sent_));
    next.buffer.fill(sent_);
    const Envelope envelope{.tag = sent_, .flags = sent_ % 5 == 0 ? FI_TRANSMIT_COMPLETE : 0};
    if (!was_posted(try_send(ep_, peer_, next.buffer.iov(), envelope, &next.context)))
      return sends_.pop_back();
  }
}

// The last message is the one with remote CQ data, which is the number of fetch-adds.
void Stream::send_last() {
  const bool is_accessing =
      std::ranges::any_of(lanes_, [](const Lane& lane) { return lane.transfer.has_value(); });
  if (has_sent_last_ || is_accessing || !adds_.empty()) return;
  Transfer& last = sends_.emplace_back(sent_, 0);
  const Envelope envelope{.tag = sent_, .flags = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE, .data = added_};
  has_sent_last_ = was_posted(try_send(ep_, peer_, last.buffer.iov(), envelope, &last.context));
  if (!has_sent_last_) sends_.pop_back();
}

// Receives take any tag, so the tag shows the order of arrival.
void Stream::receive() {
  if (has_received_last_) return;
  for (; !receives_.empty() && has_succeeded(receives_.front()); receives_.pop_front(), ++received_) {
    const Transfer& oldest = receives_.front();
    check_eq(oldest.entry.tag, oldest.index, "the number of the next message");
    if ((oldest.entry.flags & FI_REMOTE_CQ_DATA) != 0) return check_last(oldest);
    check_eq(oldest.entry.len, oldest.buffer.size(), "len");
    oldest.buffer.check_holds(oldest.index, oldest.buffer.size());
  }
  while (receives_.size() < kStreamWindow) {
    const uint64_t index = received_ + receives_.size();
    Transfer& next = receives_.emplace_back(index, size_of(index));
    check_ok(try_receive(ep_, next.buffer.iov(), {.ignore = kAnyTag}, &next.context), "posting a receive");
  }
}

void Stream::check_last(const Transfer& last) {
  check_eq(word_in(region_.buffer), last.entry.data, "the counter");
  receives_.pop_front();
  for (Transfer& spare : receives_) {
    check_ok(fi_cancel(&ep_->fid, &spare.context), "cancelling a receive that no message is left for");
    file_completions(cq_);
    spare.wait(FI_ECANCELED);
  }
  has_received_last_ = true;
  wind_down();
}

void Stream::write_and_read(Lane& lane, uint64_t offset) {
  if (lane.transfer) {
    if (!has_succeeded(*lane.transfer)) return;
    lane.transfer->buffer.check_holds(lane.transfer->index, lane.transfer->buffer.size());
    lane.transfer.reset();
    ++lane.steps;
  }
  if (is_winding_down_) return;
  const uint64_t index = offset + lane.steps / 2;
  Transfer& next = lane.transfer.emplace(index, size_of(index));
  const auto [bytes, size] = next.buffer.iov().front();
  const bool writes = lane.steps % 2 == 0;
  if (writes) next.buffer.fill(index);
  const ssize_t result = writes
                             ? fi_write(ep_, bytes, size, nullptr, peer_, offset, kRegionKey, &next.context)
                             : fi_read(ep_, bytes, size, nullptr, peer_, offset, kRegionKey, &next.context);
  if (!was_posted(result)) lane.transfer.reset();
}

// Atomics are ordered, and nobody else adds to the peer's counter, so each fetches its own index.
void Stream::add() {
  for (; !adds_.empty() && has_succeeded(adds_.front()); adds_.pop_front())
    check_eq(word_in(adds_.front().buffer), adds_.front().index, "the fetched value");
  for (; !is_winding_down_ && adds_.size() < kStreamWindow; ++added_) {
    Transfer& next = adds_.emplace_back(added_, sizeof(uint64_t));
    const ssize_t result = fi_fetch_atomic(ep_, &kIncrement, 1, nullptr, next.buffer.data(), nullptr, peer_,
                                           0, kRegionKey, FI_UINT64, FI_SUM, &next.context);
    if (!was_posted(result)) return adds_.pop_back();
  }
}

void Traffic::step() const {
  for (Stream* stream : streams_) stream->step();
}

void Traffic::step_or_sleep() {
  step();
  uint64_t completed = 0;
  for (const Stream* stream : streams_) completed += stream->completed();
  idle_steps_ = completed == std::exchange(completed_, completed) ? idle_steps_ + 1 : 0;
  if (idle_steps_ > kStepsBeforeSleep) usleep(1000);
}

void Traffic::advance(uint64_t count, Where where) {
  std::vector<uint64_t> goals;
  goals.reserve(streams_.size());
  for (const Stream* stream : streams_) goals.push_back(stream->least_of_a_kind() + count);
  for (size_t i = 0; i < goals.size(); ++i)
    run_until([&] { return streams_[i]->least_of_a_kind() >= goals[i]; }, "the stream to advance", where);
}

void Traffic::finish(Where where) {
  for (Stream* stream : streams_) stream->wind_down();
  run_until([this] { return std::ranges::all_of(streams_, &Stream::is_over); }, "the stream to end", where);
}

}  // namespace tether::test
