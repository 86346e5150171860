// Intrusive search trees whose members leave by themselves when they are destroyed.
#pragma once

#include <boost/intrusive/set.hpp>

namespace tether {

// Boost's smaller hook reads a pointer before it is set, which Valgrind reports.
using TreeHook =
    boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// Ordered by `KeyOf`, which has the key's `type` and gives a member's key. Equal keys keep their order.
template <class T, TreeHook T::* hook, class KeyOf>
using Tree = boost::intrusive::multiset<T, boost::intrusive::member_hook<T, TreeHook, hook>,
                                        boost::intrusive::key_of_value<KeyOf>,
                                        boost::intrusive::constant_time_size<false>>;

}  // namespace tether
