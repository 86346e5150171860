// The memory that is open to one peer for a while.
//
// A memory window binds its key to one queue pair, and is opened and shut by work requests while the memory
// stays registered. Without one, the memory gets a registration of its own, whose key works on every queue
// pair of the domain.
#pragma once

#include "base/list.hpp"
#include "base/pool.hpp"
#include "link/verbs/registrar.hpp"

namespace tether {

class Windows : boost::noncopyable {
 public:
  struct Opened {
    Handle handle;
    uint32_t key;
  };

  // They are counted in `quota`.
  Windows(Registrar& registrar, uint32_t& quota) : registrar_(registrar), quota_(quota) {}
  ~Windows() {
    windows_.for_each([this](Window& window) { release(window); });
  }

  // `access` is IBV_ACCESS_REMOTE_READ or IBV_ACCESS_REMOTE_WRITE.
  std::optional<Opened> open_window(Bytes memory, Registration pages, unsigned access) {
    if (!pages || !can_hold(memory)) return std::nullopt;
    auto taken = registrar_.take_window();
    if (!taken.ok()) return std::nullopt;
    Window& window = add(memory, access, std::move(pages));
    window.window = std::move(*taken);
    unbound_.push_back(window);
    return Opened{Pool<Window>::handle_of(window), ibv_inc_rkey(window.window->rkey)};
  }
  std::optional<Opened> open_by_registering(Bytes memory, unsigned access) {
    auto pinned =
        registrar_.pin(memory, access == IBV_ACCESS_REMOTE_WRITE ? access | IBV_ACCESS_LOCAL_WRITE : access);
    registrar_.warn_of_limit(pinned.status());
    if (!pinned.ok()) return std::nullopt;
    return Opened{Pool<Window>::handle_of(add(memory, access, *pinned)), (*pinned)->rkey};
  }
  bool can_hold(Bytes memory) const { return memory.size() <= kLargestWindow && registrar_.has_windows(); }
  bool is_full() const { return quota_ == 0; }

  // Shuts it at once. Keys repeat after 256 binds, so a window whose key the peer may keep is not used again.
  void close(Handle handle) {
    if (Window* const window = windows_.find(handle)) release(*window);
  }
  // For one that the peer is done with: it is shut by a work request, and then serves again.
  void retire(Handle handle) {
    Window* const window = windows_.find(handle);
    if (window != nullptr) window->is_bound ? spent_.push_back(*window) : release(*window);
  }

  // A window must be bound ahead of the piece that tells the peer its key.
  bool has_unbound() const { return !unbound_.empty(); }
  ibv_send_wr next_bind() {
    Window& window = unbound_.front();
    unbound_.pop_front();
    window.is_bound = true;
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {
        window.window.get(),
        ibv_inc_rkey(window.window->rkey),
        {window.pages.get(), address_of(window.memory.data()), window.memory.size(), window.access}};
    return request;
  }
  // The device wants the old key in the window while the bind is posted, and the new one afterwards.
  static void on_posted(const ibv_send_wr& bind) { bind.bind_mw.mw->rkey = bind.bind_mw.rkey; }

  bool has_spent() const { return !spent_.empty(); }
  std::pair<ibv_send_wr, Handle> next_invalidation() {
    const Window& window = spent_.front();
    spent_.pop_front();
    ibv_send_wr request{};
    request.opcode = IBV_WR_LOCAL_INV;
    request.invalidate_rkey = window.window->rkey;
    return {request, Pool<Window>::handle_of(window)};
  }
  void on_invalidated(Handle handle) {
    if (Window* const window = windows_.find(handle)) window->is_bound = false;
    close(handle);
  }

  // For a queue pair that has halted. The memory stays registered.
  void unbind_all() {
    unbound_.clear();
    spent_.clear();
    windows_.for_each([this](Window& window) { unbind(window); });
  }

 private:
  static constexpr size_t kLargestWindow = size_t{1} << 31;  // on mlx5

  struct Window {
    Bytes memory;
    unsigned access;
    Registration pages;
    Ibv<ibv_mw> window = {};
    bool is_bound = false;
    ListHook hook = {};
  };

  Window& add(Bytes memory, unsigned access, Registration pages) {
    Window& window = windows_.acquire(memory, access, std::move(pages));
    --quota_;
    return window;
  }
  void unbind(Window& window) {
    if (!window.window) return;
    std::exchange(window.is_bound, false) ? registrar_.destroy(std::move(window.window))
                                          : registrar_.give_back(std::move(window.window));
  }
  void release(Window& window) {
    unbind(window);
    windows_.release(window);
    ++quota_;
  }

  Registrar& registrar_;
  uint32_t& quota_;
  Pool<Window> windows_;
  List<Window, &Window::hook> unbound_;
  List<Window, &Window::hook> spent_;
};

}  // namespace tether
