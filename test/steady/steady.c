// Passes messages of the given size between two endpoints, and marks on stderr where the steady state begins
// and ends. test/tools/steady.test watches what happens in between.
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/examples/setup.h"

// After the handshake, the sockets count as busy for a few thousand polls.
enum { kWarmUp = 5000, kLongest = 4096 };

static void await_entries(const struct Network* net, int count) {
  struct fi_cq_tagged_entry entry;
  while (count > 0) {
    const ssize_t result = fi_cq_read(net->cq, &entry, 1);
    if (result != -FI_EAGAIN) check("fi_cq_read", result);
    count -= result == 1;
  }
}

// Injects take turns with sends, and expected messages with unexpected ones.
static void pass_messages(const struct Network* net, size_t size, int count, bool also_unexpected) {
  static char sent[kLongest];
  static char received[kLongest];
  for (int i = 0; i < count; ++i) {
    const bool injects = i % 2 == 0;
    const bool is_expected = !also_unexpected || i % 4 < 2;
    sent[0] = (char)i;
    if (is_expected)
      check("fi_trecv", fi_trecv(net->receiver, received, size, NULL, net->sender_address, 7, 0, NULL));
    check("sending", injects ? fi_tinject(net->sender, sent, size, net->receiver_address, 7)
                             : fi_tsend(net->sender, sent, size, NULL, net->receiver_address, 7, NULL));
    if (!is_expected) {
      fi_cq_read(net->cq, NULL, 0);
      check("fi_trecv", fi_trecv(net->receiver, received, size, NULL, net->sender_address, 7, 0, NULL));
    }
    await_entries(net, injects ? 1 : 2);
    require(received[0] == sent[0], "a message was damaged");
  }
}

int main(int argc, char** argv) {
  require(argc == 3 || argc == 4, "usage: steady SIZE MESSAGES [unexpected]");
  const size_t size = (size_t)parse_count(argv[1]);
  require(size >= 1 && size <= kLongest, "the size must be from 1 to 4096");
  struct Network net = open_network(FI_TAGGED | FI_DIRECTED_RECV);
  enable_network(&net);
  pass_messages(&net, size, kWarmUp, argc == 4);
  fputs("steady: begin\n", stderr);
  pass_messages(&net, size, parse_count(argv[2]), argc == 4);
  fputs("steady: end\n", stderr);
  close_network(&net);
  return EXIT_SUCCESS;
}
