// A stream that is laid over another. What a layer does not override passes through, in both directions.
#pragma once

#include <memory>

#include "link/stream.hpp"

namespace tether {

class StreamLayer : public Stream, public StreamSink {
 public:
  ~StreamLayer() override = default;

  // `below` was opened with this layer as its sink.
  void lay_over(std::unique_ptr<Stream> below) {
    below_ = std::move(below);
    limits_ = below_->limits();
    lane_ = below_->lane();
  }
  bool has_link() const { return below_ != nullptr; }

  bool has_room_for(size_t length) override { return below_->has_room_for(length); }
  void recall(Loan loan) override { below_->recall(loan); }
  void close(Arrivals arrivals) override { below_->close(arrivals); }

 protected:
  explicit StreamLayer(StreamSink& above) : Stream({}), above_(above) {}

  Stream& below() const { return *below_; }
  StreamSink& above() const { return above_; }
  // Ends the stream below. on_closed() then gives `cause`.
  void fail(Status cause) {
    failure_ = cause;
    below_->close(Arrivals::kDrop);
  }

  std::byte* place(uint64_t label, size_t length) override { return above_.place(label, length); }
  void on_placed(uint64_t label, size_t length) override { above_.on_placed(label, length); }
  void on_damaged(uint64_t label) override { above_.on_damaged(label); }
  void on_writable() override { above_.on_writable(); }
  bool is_awaited() override { return above_.is_awaited(); }
  void on_closed(const StreamEnd& end) override {
    const StreamEnd own{std::exchange(failure_, std::nullopt).value_or(end.status), end.unreadable,
                        end.unwritable};
    below_.reset();
    above_.on_closed(own);
  }

 private:
  StreamSink& above_;
  std::unique_ptr<Stream> below_;
  std::optional<Status> failure_;
};

}  // namespace tether
