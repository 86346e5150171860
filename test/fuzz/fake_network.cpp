// A network with no I/O, whose other end is in a test's hands.
#include "test/fuzz/fake_network.hpp"

namespace tether {
namespace {

// Small, so that short messages take every path.
constexpr LinkLimits kFakeShm{LinkKind::kShm, 150, 4096, 64, 8192, true};
constexpr LinkLimits kFakeTcp{LinkKind::kTcp, 64 << 10, 16 << 10, 0, 0, false};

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
  Status attach(CarrierSink& sink) override {
    line_->listener = &sink;
    return {};
  }
  Status send(const WireHello& hello) override {
    line_->hellos.push_back(hello);
    return {};
  }
  Result<std::unique_ptr<Link>> into_link(LinkSink& sink) override {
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

FakeLink::FakeLink(EventLoop& loop, std::shared_ptr<Line> line, LinkSink& sink)
    : Link(line->kind == LinkKind::kShm ? kFakeShm : kFakeTcp),
      loop_(loop),
      line_(std::move(line)),
      sink_(sink) {
  line_->link = this;
}

Posted FakeLink::refuse() {
  if (end_ || is_closing_) return Posted::kDown;
  owes_writable_ = true;
  return Posted::kBusy;
}

Posted FakeLink::send(Bytes header, Iov payload) {
  const size_t length = header.size() + total_length(payload);
  if (length == 0 || length > kLargestFrame) std::abort();
  if (end_ || is_closing_ || room_ == 0) return refuse();
  --room_;
  line_->frames.push_back(flatten({header}, payload));
  return Posted::kAccepted;
}

Posted FakeLink::send_ref(uint64_t /*label*/, Bytes payload, Token token) {
  if (payload.empty() || payload.size() > limits().largest_bulk) std::abort();
  if (end_ || is_closing_ || room_ == 0) return refuse();
  --room_;
  ++line_->bulk_frames;
  touch(payload);
  if (!borrows_) return Posted::kAccepted;
  fill();
  borrowed_ = payload;
  token_ = token;
  return Posted::kBorrowed;
}

RemoteKey FakeLink::expose(Bytes memory, MemoryRegion* /*known*/) {
  if (limits().kind != LinkKind::kShm) return {};
  if (!end_) exposed_[++last_key_] = memory;
  return {{last_key_, 1}};
}

Posted FakeLink::read(const RemoteRead& read, Token token) {
  if (end_ || is_closing_) return Posted::kDown;
  reads_.emplace_back(read.target, token);
  return Posted::kBorrowed;
}

void FakeLink::close(Bytes last_frame) {
  if (last_frame.size() > kLargestLastFrame) std::abort();
  if (end_ || std::exchange(is_closing_, true)) return;
  line_->frames.emplace_back(last_frame.begin(), last_frame.end());
  if (limits().accepted_is_received) end({});
}

// A copy of just that length, so that a sanitizer sees a read past it, or of it after the upcall.
void FakeLink::deliver(Bytes frame) {
  if (end_) return;
  const FrameCopy copy(frame.begin(), frame.end());
  if (limits().kind == LinkKind::kShm && sink_.wants_foresight()) sink_.foresee(std::array{Bytes(copy)});
  sink_.on_frame(copy);
}

void FakeLink::deliver_bulk(uint64_t label, size_t length) {
  std::byte* const target = !end_ && length > 0 ? sink_.place(label, length) : nullptr;
  if (target == nullptr) return;
  forge({target, length});
  sink_.on_placed(label, length);
}

void FakeLink::drain(size_t frames) {
  if (end_) return;
  room_ = frames;
  borrows_ = false;
  const bool is_owed = std::exchange(owes_writable_, false);
  return_token();
  if (is_owed && !end_ && !is_closing_) sink_.on_writable();
}

void FakeLink::return_token() {
  touch(std::exchange(borrowed_, {}));
  if (const auto token = std::exchange(token_, std::nullopt)) sink_.on_returned(*token);
}

bool FakeLink::finish_read(Status status) {
  if (end_ || reads_.empty()) return false;
  if (status.error() == EPERM) lose_reads();
  complete_read(status);
  return true;
}

void FakeLink::complete_read(Status status) {
  const auto [target, token] = reads_.front();
  reads_.pop_front();
  status.ok() ? forge(target) : void(target.back() = ~kForgedByte);
  sink_.on_read(token, status);
}

void FakeLink::end(Status status) {
  if (end_) return;
  end_ = status;
  exposed_.clear();
  loop_.soon(report_end_);
}

void FakeLink::report_end() {
  return_token();
  while (!reads_.empty()) complete_read(Status(FI_ECONNABORTED));
  sink_.on_closed(*end_);
}

void FakeLink::touch_memory() const {
  touch(borrowed_);
  for (const auto& [key, memory] : exposed_) touch(memory);
  for (const auto& [target, token] : reads_) touch(target);
}

Result<std::unique_ptr<Carrier>> FakeTransport::dial(const Destination& location) {
  if (!dial_outcome.ok()) return dial_outcome;
  const std::shared_ptr<Line> line = make_line(location.ip);
  line->is_connecting = true;
  return carrier_for(line);
}

Result<std::unique_ptr<Carrier>> FakeTransport::adopt(Carrier& call) {
  return carrier_for(static_cast<FakeCarrier&>(call).line());
}

std::shared_ptr<Line> FakeTransport::make_line(const Ip& ip) {
  return lines_.emplace_back(std::make_shared<Line>(kind_, ip));
}

std::unique_ptr<Carrier> FakeTransport::carrier_for(std::shared_ptr<Line> line) {
  return std::make_unique<FakeCarrier>(loop_, std::move(line));
}

std::shared_ptr<Line> FakeTransport::waiting_dial() const {
  for (const auto& line : lines_) {
    if (line->is_connecting && line->is_alive()) return line;
  }
  return nullptr;
}

std::vector<std::shared_ptr<Line>> FakeTransport::living_lines() {
  std::erase_if(lines_, [](const auto& line) { return !line->is_alive(); });
  return lines_;
}

}  // namespace tether
