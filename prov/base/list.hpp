// Intrusive lists whose members leave by themselves when they are destroyed.
#pragma once

#include <boost/intrusive/list.hpp>

namespace tether {

using ListHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, ListHook T::* hook>
using List = boost::intrusive::list<T, boost::intrusive::member_hook<T, ListHook, hook>,
                                    boost::intrusive::constant_time_size<false>>;

// A member of this cheaper kind must be taken out, and cannot tell whether it is in a list.
using PlainHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

template <class T, PlainHook T::* hook>
using PlainList = boost::intrusive::list<T, boost::intrusive::member_hook<T, PlainHook, hook>,
                                         boost::intrusive::constant_time_size<false>>;

}  // namespace tether
