// The further links of a session, over which long transfers are striped: one for each other interface or RDMA
// port that joins the two hosts.
//
// A rail is a link of the same kind as the stream, and passes the same admission. It has no replay log, since
// what it loses is asked for again. The side that dialled the stream dials the rails, and they end with it.
#pragma once

#include <list>

#include "session/acceptor.hpp"
#include "session/attempt.hpp"
#include "session/path_history.hpp"
#include "session/statistics.hpp"

namespace tether {

class Rail;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
class Rails;

// The protocol that uses them. Bulk comes to it as it does from the stream.
class RailUser : public FrameSink {
 public:
  // It may run out of memory, and the rail is then not opened.
  virtual void on_rail(Rail& rail) = 0;
  virtual void on_rail_frame(Rail& rail, Bytes frame) = 0;
  virtual void on_rail_writable(Rail& rail) = 0;
  // Its stream is gone, and reads that have not come back never will.
  virtual void on_rail_lost(Rail& rail, const StreamEnd& end) = 0;

 protected:
  ~RailUser() = default;
};

class Rail final : public StreamSink, public LinkBudget::Tenant, boost::noncopyable {
 public:
  Rail(Rails& rails, uint8_t number, Exit exit);

  uint8_t number() const { return number_; }
  Stream* stream() const { return stream_.get(); }
  RailStatistics& statistics() const { return statistics_; }

 private:
  friend class Rails;

  void on_frame(Bytes frame) override { user_.on_rail_frame(*this, frame); }
  std::byte* place(uint64_t label, size_t length) override { return user_.place(label, length); }
  void on_placed(uint64_t label, size_t length) override { user_.on_placed(label, length); }
  void on_damaged(uint64_t label) override;
  void on_writable() override { user_.on_rail_writable(*this); }
  bool is_awaited() override { return user_.is_awaited(); }
  void on_closed(const StreamEnd& end) override;
  std::optional<Reluctance> reluctance(Duration /*seated_for*/) override { return {{Reluctance::kRail, {}}}; }
  void give_way() override;

  Rails& rails_;
  RailUser& user_;
  uint8_t number_;  // the dialler's, for its exit
  Exit exit_;
  std::optional<Ip> peer_ip_;
  RailStatistics& statistics_;
  bool is_leaving_ = false;
  LinkBudget::Seat seat_;
  std::unique_ptr<Stream> stream_;
};

class Rails : boost::noncopyable {
 public:
  // The session's link.
  struct Trunk {
    Exit exit;
    bool is_dialled;  // by us
    Terms ours;
    Terms theirs;
    const Address& peer;
    std::vector<Exit>& proven;  // the exits that have led to the peer, on this link or an earlier one
    PathHistory& history;
  };

  Rails(const Caller& caller, RailUser& user, Trunk trunk);

  // For each long transfer: dials those that are missing, as often as their pauses allow. Gives whether there
  // are any, or soon may be.
  bool seek();
  // Answers the call for one.
  void take_call(const ConnectionRequest& call);
  // With an upcall for each.
  void close_all();
  // The peer's end of the rail with that number, if there is one.
  std::optional<Ip> peer_ip_of(uint8_t number) const;
  std::vector<Exit> exits() const;

 private:
  friend class Rail;

  // One of our exits, and the call that is to make a rail of it.
  class Slot final : public AttemptSink, public LinkBudget::Tenant, boost::noncopyable {
   public:
    Slot(Rails& rails, uint8_t number, Exit exit) : rails_(rails), number_(number), exit_(std::move(exit)) {}

    uint8_t number() const { return number_; }
    const Exit& exit() const { return exit_; }
    bool is_calling() const { return attempt_.has_value(); }
    void call_if_due();
    void pause();

   private:
    void call_next();
    Hello make_request(Attempt& attempt) override;
    bool waits_for_shortage() const override { return false; }
    void on_answer(Attempt& attempt, const Hello& answer, std::unique_ptr<Carrier> carrier) override;
    void on_failed(Attempt& /*attempt*/) override { call_next(); }
    std::optional<Reluctance> reluctance(Duration /*seated_for*/) override {
      return {{Reluctance::kRail, {}}};
    }
    void give_way() override;

    Rails& rails_;
    uint8_t number_;
    Exit exit_;
    LinkBudget::Seat seat_{rails_.caller_.budget, *this};
    std::optional<Attempt> attempt_;
    size_t rounds_ = 0;
    size_t tries_ = 0;  // in this round
    Duration pause_{};
    Time next_round_;
  };

  void find_exits();
  void note_proven(const Exit& exit);
  bool has_room();
  bool uses(const Exit& exit) const;
  Verdict judge(const ConnectionRequest& call, uint8_t number);
  Status open(Carrier& carrier, uint8_t number);
  void remove(Rail& rail, const StreamEnd& end);

  const Caller& caller_;
  RailUser& user_;
  Trunk trunk_;
  std::list<Slot> slots_;
  std::list<Rail> rails_;
  Time next_look_;                 // for new exits
  std::optional<Time> hope_ends_;  // that the first rail is on its way
};

}  // namespace tether
