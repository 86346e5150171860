// Keeps the senders to one port from using up its receives, which would make their NICs pause.
//
// Each piece of data costs one credit. A link always has a little, and one that uses it up borrows more from
// a pool until it falls quiet. This only paces: a piece that is sent without credit is safe, and at worst
// waits in the NIC.
#pragma once

#include <algorithm>
#include <boost/core/noncopyable.hpp>
#include <utility>

#include "wire/piece.hpp"

namespace tether {

struct CreditPool {
  explicit CreditPool(uint32_t its_size) : size(its_size), free(its_size) {}

  // Alone, a borrower leaves half for the next.
  uint32_t share() const { return size / std::max(borrowers, 2U); }

  uint32_t size;
  uint32_t free;
  uint32_t borrowers = 0;
};

// The receiver's account of one link.
class CreditAccount : boost::noncopyable {
 public:
  explicit CreditAccount(CreditPool& pool) : pool_(pool) {}
  ~CreditAccount() {
    pool_.free += loan_;
    pool_.borrowers -= is_borrower_;
  }

  void on_data() {
    ++owed_;
    if (!is_due()) return;
    if (!std::exchange(is_borrower_, true)) ++pool_.borrowers;
    loan_ < pool_.share() ? lend(std::min(pool_.share() - loan_, pool_.free)) : repay(loan_ - pool_.share());
  }
  // The sender has fallen quiet, and has given this much back.
  void on_quiet(uint32_t yielded) {
    owed_ += yielded;
    pool_.borrowers -= std::exchange(is_borrower_, false);
    repay(loan_);
  }

  // Whether the sender may soon lack it, so that it cannot wait for a piece to ride on.
  bool is_due() const { return 2 * owed_ >= kLeastPieceCredit + loan_; }
  uint32_t take() {
    const auto credit = static_cast<uint32_t>(std::min<uint64_t>(owed_, PieceHeader::kMostCredit));
    owed_ -= credit;
    return credit;
  }

 private:
  void lend(uint32_t credit) {
    pool_.free -= credit;
    loan_ += credit;
    owed_ += credit;
  }
  void repay(uint32_t most) {
    const auto credit = static_cast<uint32_t>(std::min<uint64_t>(owed_, most));
    pool_.free += credit;
    loan_ -= credit;
    owed_ -= credit;
  }

  CreditPool& pool_;
  uint32_t loan_ = 0;
  uint64_t owed_ = 0;
  bool is_borrower_ = false;
};

// The sender's.
class CreditBalance {
 public:
  // A receiver that gives nothing back for long is not polling, and what is sent to it may as well wait in
  // its NIC.
  bool allows_data() const { return balance_ > 0 || ticks_without_ >= kPatientTicks; }
  void spend() {
    --balance_;
    quiet_ticks_ = 0;
  }
  void add(uint32_t credit) {
    balance_ += credit;
    if (credit > 0) ticks_without_ = 0;
  }

  void on_tick() {
    ticks_without_ = balance_ > 0 ? 0 : std::min(ticks_without_ + 1, kPatientTicks);
    quiet_ticks_ = std::min(quiet_ticks_ + 1, kPatientTicks);
  }
  bool has_idle_credit() const { return quiet_ticks_ == kPatientTicks && balance_ > kLeastPieceCredit; }
  uint32_t yield() {
    const int64_t credit = std::min<int64_t>(balance_ - kLeastPieceCredit, PieceHeader::kMostCredit);
    balance_ -= credit;
    return static_cast<uint32_t>(credit);
  }

 private:
  static constexpr uint32_t kPatientTicks = 4;

  int64_t balance_ = kLeastPieceCredit;
  uint32_t ticks_without_ = 0;
  uint32_t quiet_ticks_ = 0;
};

}  // namespace tether
