// Callers that are no peers, on a listener that has real work to do.
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <deque>

#include "harness/host.hpp"
#include "harness/party.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(strangers);

namespace {

constexpr size_t kMostCallers = 128;
constexpr size_t kCrowdOfCallers = 200;
constexpr double kLongestSilence = 5;  // In seconds.

sockaddr_in loopback_place(const Address& address) {
  uint16_t port = 0;
  std::memcpy(&port, address.bytes + kAddressPortAt, sizeof port);
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

// A plain connection to where an endpoint of this test listens for the running link. Verbs is asked for on
// TCP.
class Stranger {
 public:
  explicit Stranger(const Address& address) {
    const sockaddr_in place = loopback_place(address);
    if (configuration().link != kShm) {
      dial(AF_INET, &place, sizeof place);
      return;
    }
    const std::string name = "tether:127.0.0.1:" + std::to_string(ntohs(place.sin_port));
    sockaddr_un abstract{AF_UNIX, {}};
    name.copy(abstract.sun_path + 1, name.size());
    dial(AF_UNIX, &abstract, offsetof(sockaddr_un, sun_path) + 1 + name.size());
  }
  ~Stranger() { close(fd_); }
  Stranger(const Stranger&) = delete;
  Stranger& operator=(const Stranger&) = delete;

  void say(std::string_view bytes) const {
    check(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0,
          "cannot write to the port");
  }

  void stop_talking() const { shutdown(fd_, SHUT_WR); }

  void reset_on_close() const {
    const linger none{1, 0};
    check_ok(setsockopt(fd_, SOL_SOCKET, SO_LINGER, &none, sizeof none), "SO_LINGER");
  }

  [[nodiscard]] bool was_answered() const { return has(POLLIN); }
  [[nodiscard]] bool was_dropped() const { return has(POLLRDHUP); }

 private:
  void dial(int family, const void* place, size_t length) {
    fd_ = socket(family, SOCK_STREAM, 0);
    if (fd_ < 0) fail("cannot open a socket");
    check_ok(connect(fd_, static_cast<const sockaddr*>(place), static_cast<socklen_t>(length)), "connect");
  }

  [[nodiscard]] bool has(short event) const {
    pollfd wanted{fd_, event, 0};
    return poll(&wanted, 1, 0) == 1;
  }

  int fd_ = -1;
};

std::string random_text(size_t size, uint64_t seed) {
  std::string text(size, '\0');
  write_pattern({reinterpret_cast<unsigned char*>(text.data()), size}, seed);
  return text;
}

// What a real caller would say to `callee` first, as heard by a socket that stands in for it.
std::string overhear_hello(Address callee) {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  if (listener < 0) fail("cannot open a socket");
  sockaddr_in place = loopback_place({});
  socklen_t length = sizeof place;
  check_ok(bind(listener, reinterpret_cast<sockaddr*>(&place), length), "bind");
  check_ok(listen(listener, 1), "listen");
  check_ok(getsockname(listener, reinterpret_cast<sockaddr*>(&place), &length), "getsockname");
  const uint16_t port = ntohs(place.sin_port);
  std::memcpy(callee.bytes + kAddressPortAt, &port, sizeof port);

  const Variable links("FI_TETHER_LINKS", kTcp.name);
  Endpoint caller;
  const Send send(caller, caller.peer(callee), kSmall);
  int call = -1;
  progress_until([&] { return (call = accept(listener, nullptr, nullptr)) >= 0; }, "a call");
  char hello[4096];
  ssize_t size = 0;
  progress_until([&] { return (size = recv(call, hello, sizeof hello, MSG_DONTWAIT)) > 0; }, "a hello");
  caller.close();
  close(call);
  close(listener);
  return {hello, static_cast<size_t>(size)};
}

void pester(fi_ep_type type) {
  Party server(type);
  Party client(type);
  const Address address = server.listen();
  check_ok(-client.call(server, address), "the call");
  const auto go_on_until_dropped = [&](const Stranger& stranger) {
    client.send(server, kLarge);
    progress_until([&] { return server.send(client, kSmall), stranger.was_dropped(); }, "a hang-up");
  };

  for (int i = 0; i < 100; ++i) {
    const Stranger scan(address);
    if (i % 2 == 0) scan.reset_on_close();
    if (i % 5 == 0) client.send(server, kSmall);
  }

  const std::string hello = overhear_hello(address);
  std::vector<std::string> speeches{"", "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n",
                                    hello.substr(0, hello.size() - 1)};
  for (const size_t size : {1UL, 7UL, hello.size(), 60'000UL}) {
    speeches.push_back(random_text(size, size));
    speeches.push_back(hello.substr(0, 8) + random_text(size, size));
  }
  for (const std::string& speech : speeches) {
    const Case name("speech %td", &speech - speeches.data());
    const Stranger stranger(address);
    stranger.say(speech);
    stranger.stop_talking();
    go_on_until_dropped(stranger);
  }
  check_ok(-Party(type).call(server, address), "a new peer's call");
}

// Adds callers, each of whom says `hello` if there is one, and then nothing.
void add_callers(std::deque<Stranger>& crowd, size_t count, const Address& address,
                 const std::string& hello) {
  for (size_t i = 0; i < count; ++i) {
    const Stranger& stranger = crowd.emplace_back(address);
    progress();
    if (hello.empty()) continue;
    stranger.say(hello);
    progress_until([&] { return stranger.was_answered(); }, "a challenge");
  }
}

// Checks that just the oldest of too many callers are dropped. False if that took so long that their time may
// have been up instead.
bool sees_the_oldest_make_room(const Address& address, const std::string& hello) {
  constexpr size_t kSurplus = kCrowdOfCallers - kMostCallers;
  const Stopwatch stopwatch;
  std::deque<Stranger> crowd;
  add_callers(crowd, kCrowdOfCallers, address, hello);
  for (size_t i = 0; i < kSurplus; ++i) progress_until([&] { return crowd[i].was_dropped(); }, "a hang-up");
  progress_for();
  size_t dropped = 0;
  for (const Stranger& stranger : crowd) dropped += stranger.was_dropped() ? 1U : 0U;
  if (stopwatch.seconds() >= kLongestSilence) return false;
  check_eq(dropped, kSurplus, "callers that were dropped");
  return true;
}

// Lets more callers wait than there is room for, while a peer works and another one comes.
void crowd_the_door(bool after_a_hello) {
  Pair pair;
  pair.flush();
  const Address address = pair.receiver.address();
  const std::string hello = after_a_hello ? overhear_hello(address) : "";
  for (int round = 1; !sees_the_oldest_make_room(address, hello); ++round)
    check(round < 3, "in three rounds, no room was seen to be made before the callers' time was up");

  std::deque<Stranger> crowd;
  while (crowd.size() < kCrowdOfCallers) {
    add_callers(crowd, 10, address, hello);
    pair.transfer(kLarge, kLarge);
  }
  Endpoint newcomer;
  flush(newcomer, pair.receiver);
  pair.transfer(kLarge, kLarge);
}

}  // namespace

Test(strangers, a_scan_an_http_request_and_random_bytes_disturb_no_peer) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      for (const fi_ep_type type : kPartyTypes) {
        const Case name("type %d", type);
        pester(type);
      }
    });
  });
}

Test(strangers, of_more_than_128_silent_callers_the_oldest_make_room) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] { crowd_the_door(false); });
    const Case name("silent when challenged");
    const Variable key("FI_TETHER_AUTH_KEY", "a key");
    if (is_tested(kTcp)) run_in({kTcp}, [] { crowd_the_door(true); });
  });
}

Test(strangers, a_silent_caller_has_the_timeout_but_from_1_to_5_seconds) {
  with_ports_to_itself([](const Channel&) {
    on_each_link_apart([] {
      constexpr struct {
        const char* timeout;
        double seconds;
      } kCases[] = {{"100ms", 1}, {"2", 2}, {"24h", 5}};
      const Stopwatch stopwatch;
      std::deque<Endpoint> listeners;
      std::deque<Stranger> silent;
      for (const auto& test : kCases) {
        const Variable timeout("FI_TETHER_TIMEOUT", test.timeout);
        silent.emplace_back(listeners.emplace_back().address());
      }
      Endpoint peer;
      for (size_t i = 0; i < std::size(kCases); ++i) {
        const Case name("FI_TETHER_TIMEOUT=%s", kCases[i].timeout);
        flush(peer, listeners[i]);
        doze_until([&] { return silent[i].was_dropped(); }, "a hang-up");
        check(stopwatch.seconds() > kCases[i].seconds - 0.05, "the caller was dropped early");
        flush(peer, listeners[i]);
      }
    });
  });
}
