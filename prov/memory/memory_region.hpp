// Memory that the application has registered, with the promise that its pages stay (FI_MR_ALLOCATED). A link
// may keep it pinned, which is safe for no other memory: a plugin is not told of munmap.
#pragma once

#include "base/bytes.hpp"
#include "base/callback.hpp"
#include "base/list.hpp"

namespace tether {

class MemoryRegion {
 public:
  // What one user keeps of it. `on_gone` may destroy it.
  struct Attachment {
    const void* user;
    Callback<> on_gone;
    ListHook hook = {};
  };

  explicit MemoryRegion(Bytes memory) : memory_(memory) {}
  ~MemoryRegion() { drop_attachments(); }

  void drop_attachments() {
    attachments_.clear_and_dispose([](Attachment* attachment) { attachment->on_gone(); });
  }

  Bytes memory() const { return memory_; }
  bool contains(Bytes part) const {
    const uint64_t offset = address_of(part.data()) - address_of(memory_.data());
    return fits(offset, part.size(), memory_.size());
  }

  void attach(Attachment& attachment) { attachments_.push_back(attachment); }
  Attachment* attachment_of(const void* user) {
    for (Attachment& attachment : attachments_) {
      if (attachment.user == user) return &attachment;
    }
    return nullptr;
  }

 private:
  Bytes memory_;
  List<Attachment, &Attachment::hook> attachments_;
};

}  // namespace tether
