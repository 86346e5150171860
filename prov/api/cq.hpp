// The completion queue. Reading it is what drives its endpoints.
#pragma once

#include "api/domain.hpp"
#include "proto/completion.hpp"

namespace tether {

// Each worker writes to a queue of its own, under its own lock, and a read takes from them in turn.
class Cq final : public Object<Cq, fid_cq> {
 public:
  using Workers = PollSet<CompletionQueue>;

  static Result<std::unique_ptr<Cq>> open(Domain& domain, fi_cq_attr* attributes, void* context);
  Cq(Domain& domain, size_t entry_size, void* context);

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }

  // These two need the domain's lock. The first worker that joins stays this queue's worker.
  Result<Workers::Seat> join(const std::shared_ptr<Worker>& worker);
  std::shared_ptr<Worker> worker() const { return first_seat_ ? first_seat_->worker : nullptr; }

  ssize_t read(void* entries, size_t count, fi_addr_t* sources);
  ssize_t read_fast(void* entries, size_t count);
  ssize_t read_blocking(void* entries, size_t count, fi_addr_t* sources, int timeout_ms);
  ssize_t read_error(fi_cq_err_entry* entry, uint64_t flags);
  int signal();
  int try_wait();
  int control(int command, void* argument) { return workers_.wait_object().control(command, argument); }

 private:
  struct Destination {
    void* entries;
    size_t count;
    fi_addr_t* sources;
  };

  [[gnu::noinline]] ssize_t read_generally(void* entries, size_t count);
  [[gnu::noinline]] static ssize_t yield();
  [[gnu::noinline]] ssize_t read_several(const Destination& destination, bool* should_yield);
  void poll_if_due(Workers::Member& member, size_t wanted);
  ssize_t take(CompletionQueue& queue, const Destination& destination) const;
  bool arm();
  void give_error(const Completion& completion, fi_cq_err_entry& entry);
  void give_details(const Completion& completion, fi_cq_err_entry& entry);

  Use<Domain> domain_;
  size_t entry_size_;
  Workers workers_;
  Workers::Seat first_seat_;
  // That seat's member. Release and acquire: a reader may come while the first endpoint is being enabled.
  std::atomic<Workers::Member*> first_ = nullptr;
  std::array<char, kLargestPrivateData> error_data_{};  // of the error that was read last
  // Sequentially consistent: it is set before the wait object is signalled, and read after that is armed.
  std::atomic<bool> signalled_ = false;
};

}  // namespace tether
