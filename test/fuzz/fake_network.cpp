// A network with no I/O, whose other end is in a test's hands.
#include "test/fuzz/fake_network.hpp"

namespace tether {
namespace {

// Small, so that short messages take every path.
constexpr StreamLimits kFakeShm{LinkKind::kShm, 150, 4096, 4096, true, 20'000};
constexpr LaneLimits kFakeLane{64, 8192};
constexpr StreamLimits kFakeTcp{LinkKind::kTcp, 64 << 10, 16 << 10, 16 << 10, false, 80'000};
constexpr StreamLimits kFakeVerbs{LinkKind::kVerbs, 150, 4096, 4096, false, 1000};

const StreamLimits& fake_limits(LinkKind kind) {
  return kind == LinkKind::kShm ? kFakeShm : kind == LinkKind::kTcp ? kFakeTcp : kFakeVerbs;
}

Exit fake_exit(LinkKind kind, uint32_t number) {
  return kind != LinkKind::kShm ? Exit{kind, number, "fake" + std::to_string(number)} : Exit{};
}

void touch(Bytes memory) {
  if (memory.empty()) return;
  for (const volatile std::byte* end : {&memory.front(), &memory.back()}) {
    [[maybe_unused]] const std::byte value = *end;
  }
}

void forge(MutableBytes memory) { std::memset(memory.data(), static_cast<int>(kForgedByte), memory.size()); }

class FakeCarrier final : public Carrier {
 public:
  FakeCarrier(EventLoop& loop, std::shared_ptr<Line> line) : loop_(loop), line_(std::move(line)) {
    ++line_->carriers;
  }
  FakeCarrier(const FakeCarrier&) = delete;
  FakeCarrier& operator=(const FakeCarrier&) = delete;
  ~FakeCarrier() override {
    --line_->carriers;
    line_->listener = nullptr;
  }

  const std::shared_ptr<Line>& line() const { return line_; }
  LinkKind kind() const override { return line_->kind; }
  std::optional<Ip> remote_ip() const override {
    return kind() == LinkKind::kTcp ? std::optional(line_->ip) : std::nullopt;
  }
  Exit exit() const override { return fake_exit(kind(), line_->exit); }
  Status attach(CarrierSink& sink) override {
    line_->listener = &sink;
    return {};
  }
  Status send(const WireHello& hello) override {
    line_->hellos.push_back(hello);
    return {};
  }
  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) override {
    return {std::make_unique<FakeLink>(loop_, line_, sink)};
  }

 private:
  EventLoop& loop_;
  std::shared_ptr<Line> line_;
};

}  // namespace

void Line::open() {
  if (listener != nullptr && std::exchange(is_connecting, false)) listener->on_open();
}

void Line::say(const WireHello& hello) {
  if (listener != nullptr && !is_connecting) std::exchange(listener, nullptr)->on_hello(hello);
}

void Line::hang_up(Status cause) {
  if (link != nullptr) return link->end(cause);
  if (listener != nullptr) std::exchange(listener, nullptr)->on_broken(cause);
}

FakeLink::FakeLink(EventLoop& loop, std::shared_ptr<Line> line, StreamSink& sink)
    : Stream(fake_limits(line->kind)), Lane(kFakeLane), loop_(loop), line_(std::move(line)), sink_(sink) {
  line_->link = this;
  if (line_->kind != LinkKind::kTcp) lane_ = this;
}

std::byte* FakeLink::reserve(FrameKind kind, size_t head, size_t payload) {
  const size_t largest = kind == FrameKind::kBulk   ? sizeof(uint64_t) + limits().largest_bulk
                         : kind == FrameKind::kLast ? kLargestLastFrame
                                                    : kLargestFrame;
  if (head > kLargestHead || head + payload == 0 || head + payload > largest) std::abort();
  if (end_ || is_closing_) return nullptr;
  if (room_ > 0 || kind == FrameKind::kLast) return head_.reserve(kind, head);
  owes_writable_ = true;
  return nullptr;
}

Posted FakeLink::commit(Iov payload, Loan loan) {
  is_closing_ = head_.kind() == FrameKind::kLast;
  if (!is_closing_) --room_;
  if (head_.kind() == FrameKind::kBulk) return send_bulk(bytes_in(payload.front()), loan);
  line_->frames.push_back(flatten({head_.bytes()}, payload));
  if (is_closing_ && limits().commit_is_arrival) end({});
  return Posted::kAccepted;
}

Posted FakeLink::send_bulk(Bytes payload, Loan loan) {
  if (payload.empty() || loan == kNoLoan) std::abort();
  ++line_->bulk_frames;
  touch(payload);
  if (!borrows_) return Posted::kAccepted;
  fill();
  borrowed_ = payload;
  loan_ = loan;
  return Posted::kBorrowed;
}

RemoteKey FakeLink::expose(Bytes memory, MemoryRegion* /*region*/) {
  if (!end_) exposed_[++last_key_] = memory;
  return {{last_key_, 1}};
}

// A copy of just that length, so that a sanitizer sees a read past it, or of it after the upcall.
void FakeLink::deliver(Bytes frame) {
  if (end_) return;
  const FrameCopy copy(frame.begin(), frame.end());
  sink_.on_frame(copy);
}

void FakeLink::deliver_bulk(uint64_t label, size_t length, bool is_damaged) {
  std::byte* const target = !end_ && length > 0 ? sink_.place(label, length) : nullptr;
  if (target == nullptr) return;
  forge({target, length});
  if (is_damaged) target[length / 2] = ~kForgedByte;
  is_damaged ? sink_.on_damaged(label) : sink_.on_placed(label, length);
}

void FakeLink::drain(size_t frames) {
  if (end_) return;
  room_ = frames;
  borrows_ = false;
  const bool is_owed = std::exchange(owes_writable_, false);
  touch(std::exchange(borrowed_, {}));
  if (is_owed && !is_closing_) sink_.on_writable();
}

bool FakeLink::finish_read(Status status) {
  if (end_ || reads_.empty()) return false;
  if (status.error() == EPERM) stop_reading();
  complete_read(status);
  return true;
}

void FakeLink::complete_read(Status status) {
  const RemoteRead read = reads_.front();
  reads_.pop_front();
  status.ok() ? forge(read.target) : void(read.target.back() = ~kForgedByte);
  read.on_done(status);
}

void FakeLink::end(Status status) {
  if (end_) return;
  end_ = status;
  exposed_.clear();
  loop_.soon(report_end_);
}

void FakeLink::report_end() {
  touch(std::exchange(borrowed_, {}));
  while (!reads_.empty()) complete_read(Status(FI_ECONNABORTED));
  sink_.on_closed({*end_});
}

void FakeLink::touch_memory() const {
  touch(borrowed_);
  for (const auto& [key, memory] : exposed_) touch(memory);
  for (const RemoteRead& read : reads_) touch(read.target);
}

Result<std::unique_ptr<Carrier>> FakeTransport::dial(const Destination& location) {
  if (!dial_outcome.ok()) return dial_outcome;
  const std::shared_ptr<Line> line = make_line(location.ip);
  line->is_connecting = true;
  line->is_dialled_for_rail = location.rail_choice.has_value();
  if (location.exit) line->exit = location.exit->number;
  return carrier_for(line);
}

Result<std::unique_ptr<Carrier>> FakeTransport::adopt(Carrier& call) {
  return carrier_for(static_cast<FakeCarrier&>(call).line());
}

std::vector<Exit> FakeTransport::exits() {
  std::vector<Exit> all;
  all.reserve(kFakeExits);
  for (uint32_t number = 0; number < kFakeExits; ++number) all.push_back(fake_exit(kind_, number));
  return all;
}

std::shared_ptr<Line> FakeTransport::make_line(const Ip& ip) {
  return lines_.emplace_back(std::make_shared<Line>(kind_, ip));
}

std::unique_ptr<Carrier> FakeTransport::carrier_for(std::shared_ptr<Line> line) {
  return std::make_unique<FakeCarrier>(loop_, std::move(line));
}

std::shared_ptr<Line> FakeTransport::waiting_dial(bool for_rail) const {
  for (const auto& line : lines_) {
    if (line->is_connecting && line->is_alive() && line->is_dialled_for_rail == for_rail) return line;
  }
  return nullptr;
}

std::vector<std::shared_ptr<Line>> FakeTransport::living_lines() {
  std::erase_if(lines_, [](const auto& line) { return !line->is_alive(); });
  return lines_;
}

}  // namespace tether
