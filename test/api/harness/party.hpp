// One side of a conversation, for tests that treat FI_EP_RDM and FI_EP_MSG alike.
#pragma once

#include "message.hpp"

namespace tether::test {

constexpr fi_ep_type kPartyTypes[] = {FI_EP_RDM, FI_EP_MSG};

// The three places where a key can be given. Empty means none.
struct Keys {
  std::string endpoint = {};
  std::string domain = {};
  std::string variable = {};
};

// Hints that carry the first two.
Owned<fi_info> hints_with(const Keys& keys, fi_ep_type type = FI_EP_RDM);

// It talks to one other party at a time, and keeps what it logs apart from what others do.
class Party {
 public:
  explicit Party(fi_ep_type type, const Keys& keys = {});
  ~Party() { close(); }

  // From here on it accepts whoever the provider admits.
  Address listen();

  // Calls the address from a new endpoint, and passes a message each way. Returns 0, or the error that kept
  // it from `callee`.
  int call(Party& callee, const Address& address);

  void send(Party& to, size_t size, Where where = Where::current());

  // Closes the caller's endpoint. The callee then removes its address, or closes its end once told to.
  void hang_up(Party& callee);

  // Breaks the link, and says whether it is of a kind that can be broken.
  [[nodiscard]] bool cut_link() const;

  [[nodiscard]] const std::string& log() const { return log_; }

 private:
  void open(fi_info* info);
  void close();
  void poll();
  void talk_until(Party& other, auto&& holds, Where where = Where::current());
  void remember(const Address& address);
  [[nodiscard]] bool is_connectionless() const { return domain_.options.type == FI_EP_RDM; }

  std::string variable_;
  Domain domain_;
  Owned<fid_av> av_;
  Owned<fid_eq> eq_;
  Owned<fid_cq> cq_;
  Owned<fid_pep> listener_;
  Owned<fid_ep> ep_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  uint32_t last_event_ = 0;
  int error_ = 0;  // The first since the endpoint was opened.
  size_t completions_ = 0;
  std::string log_;
};

}  // namespace tether::test
