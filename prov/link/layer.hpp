// A link that is laid over another. What a layer does not override passes through, in both directions;
// but for lend(), which goes to the layer's own send().
#pragma once

#include <memory>

#include "link/link.hpp"

namespace tether {

class LinkLayer : public Link, public LinkSink {
 public:
  ~LinkLayer() override = default;

  // `below` was opened with this layer as its sink.
  void lay_over(std::unique_ptr<Link> below) {
    below_ = std::move(below);
    mirror_limits();
  }
  bool has_link() const { return below_ != nullptr; }

  Posted send_ref(uint64_t label, Bytes payload, Token token) override {
    return below_->send_ref(label, payload, token);
  }
  void expect_bulk(bool is_expected) override { below_->expect_bulk(is_expected); }
  void recall() override { below_->recall(); }
  RemoteKey expose(Bytes memory, MemoryRegion* known) override { return below_->expose(memory, known); }
  void revoke(const RemoteKey& key) override { below_->revoke(key); }
  Posted read(const RemoteRead& read, Token token) override { return below_->read(read, token); }
  void stop_reading() override { below_->stop_reading(); }
  void abort() override { below_->abort(); }
  void sever() override { below_->sever(); }

 protected:
  explicit LinkLayer(LinkSink& above) : Link({}), above_(above) {}

  Link& below() const { return *below_; }
  LinkSink& above() const { return above_; }
  // Ends the link below. on_closed() then gives `cause`.
  void fail(Status cause) {
    failure_ = cause;
    below_->abort();
  }

  std::byte* place(uint64_t label, size_t length) override { return above_.place(label, length); }
  void on_placed(uint64_t label, size_t length) override { above_.on_placed(label, length); }
  void on_returned(Token token) override { above_.on_returned(token); }
  void on_unreadable(Token token) override { above_.on_unreadable(token); }
  void on_unwritable(uint64_t label) override { above_.on_unwritable(label); }
  void on_read(Token token, Status status) override {
    mirror_limits();
    above_.on_read(token, status);
  }
  void on_writable() override { above_.on_writable(); }
  bool is_awaited() override { return above_.is_awaited(); }
  void on_closed(Status status) override {
    below_.reset();
    above_.on_closed(std::exchange(failure_, std::nullopt).value_or(status));
  }

 private:
  void mirror_limits() { set_limits(below_->limits()); }

  LinkSink& above_;
  std::unique_ptr<Link> below_;
  std::optional<Status> failure_;
};

}  // namespace tether
