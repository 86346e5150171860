// A verbs link that no session has yet. It outlives its owner for as long as a refusal takes to leave.
#pragma once

#include <list>

#include "link/verbs/link.hpp"

namespace tether {

class NewLink final : public StreamSink {
 public:
  // Each upcall may destroy the owner.
  class Owner {
   public:
    virtual void on_path_verified() {}
    virtual void on_link_frame(Bytes /*frame*/) {}
    virtual void on_link_broken(Status status) = 0;

   protected:
    ~Owner() = default;
  };

  struct Abandon {
    void operator()(NewLink* link) const { link->abandon(); }
  };
  using Owned = std::unique_ptr<NewLink, Abandon>;
  // It keeps them all.
  using Nursery = std::list<NewLink>;

  static Result<Owned> open(Nursery& nursery, const QueuePair::Way& way, WorkCounts& counts, Owner& owner);
  explicit NewLink(Nursery& nursery, Owner& owner) : nursery_(nursery), owner_(&owner) {}

  // Until on_link_broken(), or a claim() that succeeds.
  bool has_link() const { return link_ != nullptr; }
  VerbsLink& link() const { return *link_; }
  Exit exit() const {
    return link_ ? Exit{LinkKind::kVerbs, link_->nic().rank(), link_->nic().name()} : Exit{};
  }
  Result<std::unique_ptr<Stream>> claim(StreamSink& sink);

 private:
  void abandon();
  void give_up() { link_->close(Arrivals::kDrop); }

  void on_frame(Bytes frame) override;
  std::byte* place(uint64_t /*label*/, size_t /*length*/) override { return nullptr; }
  void on_placed(uint64_t /*label*/, size_t /*length*/) override {}
  void on_writable() override;
  bool is_awaited() override { return true; }
  void on_closed(const StreamEnd& end) override;

  Nursery& nursery_;
  Nursery::iterator place_;
  Owner* owner_;
  std::unique_ptr<VerbsLink> link_;
  Task give_up_{Callback<>::to<&NewLink::give_up>(this)};
};

}  // namespace tether
