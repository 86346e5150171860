// Calls, accepts and hangs up on either type of endpoint.
#include "party.hpp"

#include <rdma/fi_cm.h>

#include <cstring>
#include <thread>

#include "extension.hpp"

namespace tether::test {
namespace {

void copy_key(const std::string& key, auto& attributes) {
  if (key.empty()) return;
  attributes.auth_key = reinterpret_cast<uint8_t*>(strdup(key.c_str()));
  attributes.auth_key_size = key.size();
}

Variable key_variable(const std::string& key) {
  return {"FI_TETHER_AUTH_KEY", key.empty() ? nullptr : key.c_str()};
}

}  // namespace

Owned<fi_info> hints_with(const Keys& keys, fi_ep_type type) {
  Owned<fi_info> hints = make_hints({.caps = FI_MSG | FI_TAGGED, .type = type});
  copy_key(keys.endpoint, *hints->ep_attr);
  copy_key(keys.domain, *hints->domain_attr);
  return hints;
}

Party::Party(fi_ep_type type, const Keys& keys)
    : variable_(keys.variable), domain_({.caps = FI_MSG | FI_TAGGED, .type = type}) {
  const Variable key = key_variable(variable_);
  Answer answer = get_info(hints_with(keys, type).get());
  check_ok(answer.result, "fi_getinfo");
  domain_.info = std::move(answer.info);
  fid_domain* keyed = nullptr;
  check_ok(fi_domain(domain_.fabric.get(), domain_.info.get(), &keyed, nullptr), "fi_domain");
  domain_.domain.reset(keyed);
  av_ = domain_.open_av();
  eq_ = domain_.open_eq();
  cq_ = domain_.open_cq();
}

Address Party::listen() {
  if (is_connectionless()) {
    open(domain_.info.get());
    return name_of(ep_.get());
  }
  const Variable key = key_variable(variable_);
  fid_pep* opened = nullptr;
  check_ok(fi_passive_ep(domain_.fabric.get(), domain_.info.get(), &opened, nullptr), "fi_passive_ep");
  listener_.reset(opened);
  check_ok(fi_pep_bind(opened, &eq_->fid, 0), "fi_pep_bind");
  check_ok(fi_listen(opened), "fi_listen");
  Address address{.size = sizeof address.bytes};
  check_ok(fi_getname(&opened->fid, address.bytes, &address.size), "fi_getname");
  return address;
}

void Party::talk_until(Party& other, auto&& holds, Where where) {
  progress_until(
      [&] {
        poll();
        other.poll();
        return holds();
      },
      "the other party", where);
}

int Party::call(Party& callee, const Address& address) {
  open(domain_.info.get());
  if (is_connectionless()) {
    remember(address);
    // It completes only once the handshake has.
    check_ok(fi_send(ep_.get(), nullptr, 0, nullptr, peer_, this), "fi_send");
    talk_until(callee, [this] { return error_ != 0 || completions_ > 0; });
    if (error_ != 0) return error_;
    check_ok(fi_recv(callee.ep_.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, &callee), "fi_recv");
    const size_t before = callee.completions_;
    talk_until(callee, [&] { return callee.completions_ > before; });
    callee.remember(name_of(ep_.get()));
  } else {
    check_ok(fi_connect(ep_.get(), address.bytes, nullptr, 0), "fi_connect");
    talk_until(callee, [&] {
      return error_ != 0 || (last_event_ == FI_CONNECTED && callee.last_event_ == FI_CONNECTED);
    });
    if (error_ != 0) return error_;
  }
  callee.send(*this, kSmall);
  return 0;
}

void Party::send(Party& to, size_t size, Where where) {
  Buffer source(size);
  Buffer target(size);
  source.fill(size);
  const size_t goal = completions_ + to.completions_ + 2;
  check_ok(try_receive(to.ep_.get(), target.iov(), {}, &target), "posting a receive", where);
  check_ok(try_send(ep_.get(), peer_, source.iov(), {}, &source), "posting a send", where);
  talk_until(to, [&] { return completions_ + to.completions_ == goal || error_ + to.error_ != 0; }, where);
  check_ok(-error_, "the sender's error", where);
  check_ok(-to.error_, "the receiver's error", where);
  target.check_holds(size, size, where);
}

void Party::hang_up(Party& callee) {
  {
    // A callee that stood still meanwhile would make each close wait for a delayed ACK.
    const std::jthread server([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); usleep(20)) fi_cq_read(callee.cq_.get(), nullptr, 0);
    });
    close();
  }
  if (is_connectionless()) {
    check_ok(fi_av_remove(av_.get(), &peer_, 1, 0), "fi_av_remove");
    check_ok(fi_av_remove(callee.av_.get(), &callee.peer_, 1, 0), "fi_av_remove");
  } else {
    talk_until(callee, [&] { return callee.last_event_ == FI_SHUTDOWN; });
    callee.close();
  }
}

bool Party::cut_link() const {
  const int result = tether_ops(ep_.get()).cut_link(ep_.get(), peer_);
  if (result != -FI_EOPNOTSUPP) check_ok(result, "cut_link");
  return result == 0;
}

void Party::open(fi_info* info) {
  close();
  const Variable key = key_variable(variable_);
  fid_ep* opened = nullptr;
  check_ok(fi_endpoint(domain_.domain.get(), info, &opened, nullptr), "fi_endpoint");
  ep_.reset(opened);
  check_ok(fi_ep_bind(opened, is_connectionless() ? &av_->fid : &eq_->fid, 0), "binding the AV or the EQ");
  check_ok(fi_ep_bind(opened, &cq_->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
  check_ok(fi_enable(opened), "fi_enable");
  last_event_ = 0;
  error_ = 0;
  completions_ = 0;
}

void Party::close() {
  if (!ep_) return;
  StderrCapture capture;
  ep_.reset();
  record_statistics(capture.finish());
}

void Party::poll() {
  StderrCapture capture;
  fi_cq_err_entry entry{};
  const ssize_t result = fi_cq_read(cq_.get(), &entry, 1);
  if (result == 1) ++completions_;
  if (result == -FI_EAVAIL && fi_cq_readerr(cq_.get(), &entry, 0) == 1 && error_ == 0) error_ = entry.err;
  fi_eq_cm_entry event{};
  uint32_t type = 0;
  const ssize_t size = fi_eq_read(eq_.get(), &type, &event, sizeof event, 0);
  fi_eq_err_entry failure{};
  if (size == -FI_EAVAIL && fi_eq_readerr(eq_.get(), &failure, 0) > 0 && error_ == 0) error_ = failure.err;
  log_ += capture.finish();
  if (size <= 0) return;
  last_event_ = type;
  if (type != FI_CONNREQ) return;
  open(Owned<fi_info>(event.info).get());
  check_ok(fi_accept(ep_.get(), nullptr, 0), "fi_accept");
}

void Party::remember(const Address& address) {
  check_eq(fi_av_insert(av_.get(), address.bytes, 1, &peer_, 0, nullptr), 1, "fi_av_insert");
}

}  // namespace tether::test
