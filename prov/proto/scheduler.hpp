// Decides what is sent to one peer next, when not everything fits in its stream.
#pragma once

#include "session/session.hpp"

namespace tether {

// Whatever has frames waiting is a job in one line. Answers join it at the front, and the rest at the back. A
// job sends until it is done or the stream is full; one that has filled the stream goes to the back, so none
// starves.
class Scheduler {
 public:
  class Job {
   public:
    // False if the stream has refused a frame.
    virtual bool send_waiting() = 0;

   protected:
    ~Job() = default;

   private:
    friend class Scheduler;
    ListHook hook_;
  };

  // For the stream of `rail`, or else the session's own. Any `after_run` follows each run that has a stream.
  Scheduler(Session& session, Rail* rail, Callback<> after_run)
      : session_(session), rail_(rail), after_run_(after_run) {}

  Stream* stream() const { return rail_ != nullptr ? rail_->stream() : session_.stream(); }
  Posted send(FrameKind kind, Bytes head, Iov payload = {}, Loan loan = kNoLoan) {
    const Posted posted = stream()->send(kind, head, payload, loan);
    if (is_taken(posted)) ++session_.statistics().frames;
    return posted;
  }
  RailStatistics& rail_statistics() const {
    return rail_ != nullptr ? rail_->statistics() : session_.rail_statistics();
  }
  bool has_jobs() const { return !jobs_.empty(); }

  // It runs at the end of this poll, or in the next.
  void add(Job& job) { add_at(jobs_.end(), job); }
  void add_answers(Job& job) { add_at(jobs_.begin(), job); }

  // For a new stream, and for one that has room again.
  void run() {
    if (stream() == nullptr) return has_jobs() ? session_.wake() : void();
    session_.contain([this] {
      while (!jobs_.empty() && take_turn(jobs_.front())) continue;
      run_.cancel();
      if (after_run_) after_run_();
    });
  }

 private:
  using Jobs = List<Job, &Job::hook_>;

  void add_at(Jobs::iterator place, Job& job) {
    if (!job.hook_.is_linked()) jobs_.insert(place, job);
    session_.loop().soon(run_);
  }

  bool take_turn(Job& job) {
    const uint64_t frames_before = session_.statistics().frames;
    job.hook_.unlink();
    if (job.send_waiting()) return true;
    job.hook_.unlink();
    session_.statistics().frames != frames_before ? jobs_.push_back(job) : jobs_.push_front(job);
    return false;
  }

  Session& session_;
  Rail* rail_;
  Callback<> after_run_;
  Jobs jobs_;
  Task run_{Callback<>::to<&Scheduler::run>(this)};
};

}  // namespace tether
