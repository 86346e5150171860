// The address vector. A map is a table too: its values are indices.
#include "api/av.hpp"

#include <climits>

#include "base/text.hpp"

namespace tether {
namespace {

constexpr int kMostContextBits = 32;

// fi_ops_av as libfabric 1.20 has lengthened it, whichever headers the plugin is built with.
struct AvOps {
  size_t size;
  decltype(fi_ops_av::insert) insert;
  decltype(fi_ops_av::insertsvc) insertsvc;
  decltype(fi_ops_av::insertsym) insertsym;
  decltype(fi_ops_av::remove) remove;
  decltype(fi_ops_av::lookup) lookup;
  decltype(fi_ops_av::straddr) straddr;
  decltype(fi_ops_av::av_set) av_set;
  int (*insert_auth_key)(fid_av*, const void*, size_t, fi_addr_t*, uint64_t);
  int (*lookup_auth_key)(fid_av*, fi_addr_t, void*, size_t*);
  int (*set_user_id)(fid_av*, fi_addr_t, fi_addr_t, uint64_t);
};
static_assert(offsetof(AvOps, av_set) == offsetof(fi_ops_av, av_set));
#if FI_MAJOR_VERSION >= 2
static_assert(offsetof(AvOps, set_user_id) == offsetof(fi_ops_av, set_user_id));
#endif

AvOps av_ops{
    .size = sizeof(AvOps),
    .insert = entry_point<&Av::insert>,
    .insertsvc =
        [](fid_av* av, const char* node, const char* service, fi_addr_t* index, uint64_t flags,
           void* context) { return fi_av_insertsym(av, node, 1, service, 1, index, flags, context); },
    .insertsym = entry_point<&Av::insert_symmetric>,
    .remove = entry_point<&Av::remove>,
    .lookup = entry_point<&Av::lookup>,
    .straddr = [](fid_av* av, const void* address, char* buffer,
                  size_t* length) { return Av::of(av).text(address, buffer, length); },
    .av_set = unsupported,
    .insert_auth_key = unsupported,
    .lookup_auth_key = unsupported,
    .set_user_id = entry_point<&Av::set_user_id>};

// "node07" and 3 give "node10". Nothing for a name that does not end in a number.
std::optional<std::string> name_after(std::string_view name, size_t steps) {
  if (steps == 0) return std::string(name);
  const std::string_view digits = name.substr(name.find_last_not_of("0123456789") + 1);
  const auto number = parse_count(digits);
  if (!number) return std::nullopt;
  const std::string next = std::to_string(*number + steps);
  name.remove_suffix(digits.size());
  return std::string(name).append(digits.size() - std::min(digits.size(), next.size()), '0').append(next);
}

Ip ip_after(const Ip& ip, size_t steps) {
  boost::container::static_vector<std::byte, Ip::kV6Bytes> bytes(ip.bytes().begin(), ip.bytes().end());
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte, steps >>= CHAR_BIT) {
    steps += std::to_integer<size_t>(*byte);
    *byte = static_cast<std::byte>(steps);
  }
  return Ip({bytes.data(), bytes.size()});
}

// The node that is `steps` after `node`, whether that is a number or a name.
std::optional<Address> resolve_after(const char* node, size_t steps, const char* service, int family) {
  if (auto numeric = resolve(node, service, family, false, true); numeric.ok()) {
    return Address::at({ip_after(numeric->ips.front(), steps), numeric->port});
  }
  const auto name = name_after(trim(node), steps);
  auto address = name ? resolve(name->c_str(), service, family, false, false) : Status(FI_EINVAL);
  return address.ok() ? std::optional(*address) : std::nullopt;
}

}  // namespace

Result<std::unique_ptr<Av>> Av::open(Domain& domain, fi_av_attr* attributes, void* context) {
  domain.refuse_if_inherited();
  if (attributes == nullptr || static_cast<unsigned>(number_in(attributes->type)) > FI_AV_TABLE ||
      attributes->rx_ctx_bits < 0 || attributes->rx_ctx_bits > kMostContextBits)
    return Status(FI_EINVAL);
  if (attributes->name != nullptr || (attributes->flags & (FI_EVENT | FI_READ)) != 0) {
    return Status(FI_ENOSYS);
  }
  if ((attributes->flags & ~(FI_SYMMETRIC | FI_AV_USER_ID)) != 0) return Status(FI_EBADFLAGS);
  if (attributes->type == FI_AV_UNSPEC)
    attributes->type = domain.av_type() == FI_AV_MAP ? FI_AV_MAP : FI_AV_TABLE;
  return std::make_unique<Av>(domain, *attributes, context);
}

Av::Av(Domain& domain, const fi_av_attr& attributes, void* context)
    : Object(FI_CLASS_AV, context),
      domain_(domain),
      sets_user_ids_((attributes.flags & FI_AV_USER_ID) != 0),
      table_(static_cast<unsigned>(attributes.rx_ctx_bits)) {
  ops = reinterpret_cast<fi_ops_av*>(&av_ops);
}

template <class Next>
int Av::insert_each(size_t count, fi_addr_t* indices, uint64_t flags, void* context, Next next) {
  if ((flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID)) != 0) return -FI_EBADFLAGS;
  const bool brings_ids = (flags & FI_AV_USER_ID) != 0;
  if (brings_ids && (sets_user_ids_ || indices == nullptr)) return -FI_EINVAL;
  int* const errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
  if (count > INT_MAX || ((flags & FI_SYNC_ERR) != 0 && errors == nullptr)) return -FI_EINVAL;
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const std::optional<Address> address = next(i);
    const bool usable = address && !address->ips.front().is_any();
    std::optional<fi_addr_t> name;
    if (brings_ids || sets_user_ids_) name = brings_ids ? indices[i] : FI_ADDR_NOTAVAIL;
    const Domain::Lock lock = domain_->lock();
    const fi_addr_t index = usable ? table_.insert(*address, name) : FI_ADDR_NOTAVAIL;
    if (indices != nullptr) indices[i] = index;
    if (errors != nullptr) errors[i] = usable ? 0 : FI_EINVAL;
    inserted += usable ? 1 : 0;
  }
  return inserted;
}

int Av::insert(const void* addresses, size_t count, fi_addr_t* indices, uint64_t flags, void* context) {
  if (addresses == nullptr && count > 0) return -FI_EINVAL;
  const AddressFormat format = domain_->address_format();
  const auto* next = static_cast<const std::byte*>(addresses);
  size_t length = 0;
  return insert_each(count, indices, flags, context, [&](size_t position) {
    length = format.length_at(next, count - position, length);
    return format.decode(std::exchange(next, next + length), length);
  });
}

int Av::insert_symmetric(const char* node, size_t nodes, const char* service, size_t services,
                         fi_addr_t* indices, uint64_t flags, void* context) {
  if (node == nullptr || service == nullptr || nodes > INT_MAX || services > UINT16_MAX) return -FI_EINVAL;
  std::optional<Address> first_at_node;
  return insert_each(
      nodes * services, indices, flags, context, [&](size_t position) -> std::optional<Address> {
        const size_t step = position % services;
        if (step == 0)
          first_at_node =
              resolve_after(node, position / services, service, domain_->address_format().family());
        if (!first_at_node || first_at_node->port + step > UINT16_MAX) return std::nullopt;
        return Address{kUnknownId, static_cast<uint16_t>(first_at_node->port + step), first_at_node->ips};
      });
}

int Av::remove(const fi_addr_t* indices, size_t count, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  if (indices == nullptr && count > 0) return -FI_EINVAL;
  const Domain::Lock lock = domain_->lock();
  int result = 0;
  for (const fi_addr_t index : std::span(indices, count)) {
    if (!table_.remove(index)) result = -FI_EINVAL;
  }
  return result;
}

int Av::set_user_id(fi_addr_t index, fi_addr_t id, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  const Domain::Lock lock = domain_->lock();
  return sets_user_ids_ && table_.rename(index, id) ? 0 : -FI_EINVAL;
}

int Av::lookup(fi_addr_t index, void* address, size_t* length) {
  const Domain::Lock lock = domain_->lock();
  const Address* const entry = table_.at(index);
  if (entry == nullptr) return -FI_EINVAL;
  // Here an address that is cut short is no error.
  const int result = domain_->address_format().give(*entry, address, length);
  return result == -FI_ETOOSMALL ? 0 : result;
}

const char* Av::text(const void* address, char* buffer, size_t* length) const {
  if (address == nullptr || length == nullptr) return nullptr;
  const int result = guarded([&] {
    const AddressFormat format = domain_->address_format();
    const auto decoded = format.decode(address, format.length_at(address));
    const std::string text = decoded ? format.text(*decoded) : "(not an address)";
    if (buffer != nullptr) std::snprintf(buffer, *length, "%s", text.c_str());
    *length = text.size() + 1;
    return 0;
  });
  return result == 0 ? buffer : nullptr;
}

}  // namespace tether
