package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Rules list what may be reached.
type Rules []rule

// A rule has either a name or a range of addresses.
type rule struct {
	name      string // "example.com", "*.example.com" or "*"
	addresses netip.Prefix
	port      uint16 // 0 for any
}

// ParseRules reads entries of the form HOST[:PORT]. HOST is a name, *.DOMAIN for the
// names below one, * for any, an address, or a range of them such as 10.0.0.0/8.
func ParseRules(entries []string) (Rules, error) {
	rules := make(Rules, len(entries))
	for i, entry := range entries {
		var err error
		rules[i], err = parseRule(strings.TrimSpace(entry))
		if err != nil {
			return nil, fmt.Errorf("--exec-allow-host %q: %w", entry, err)
		}
	}
	return rules, nil
}

func parseRule(text string) (r rule, err error) {
	if strings.Contains(text, "://") {
		return r, errors.New("that is a URL: give only its host, as in pypi.org or pypi.org:443")
	}
	host, port, splitErr := net.SplitHostPort(text)
	if splitErr == nil {
		r.port, err = parsePort(port)
	} else {
		host = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	}
	if err != nil {
		return r, err
	}
	if address, ok := parseAddress(host); ok {
		r.addresses = netip.PrefixFrom(address, address.BitLen())
		return r, nil
	}
	if addresses, err := netip.ParsePrefix(host); err == nil {
		r.addresses = addresses
		return r, nil
	}
	r.name = canonical(host)
	if host == "*" {
		return r, nil
	}
	for i, c := range []rune(host) {
		isWildcard := i == 0 && strings.HasPrefix(host, "*.")
		if !isWildcard && !isNameRune(c) {
			return r, fmt.Errorf("character %d, %#U, cannot be there: give one host for each flag, as in example.com, *.example.com, xn--bcher-kva.example or 10.0.0.0/8", i+1, c)
		}
	}
	if !isName(strings.TrimPrefix(r.name, "*.")) {
		return r, errors.New("that is no host name: write it like example.com, or *.example.com for the names below that")
	}
	return r, nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("the port %+.20q is not a number from 1 to 65535", text)
	}
	return uint16(port), nil
}

// parseAddress takes an IPv4 address in IPv6's form for what it is.
func parseAddress(host string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(host)
	return address.Unmap(), err == nil && address.Zone() == ""
}

func canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func isNameRune(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.ContainsRune(".-_", c)
}

func isName(name string) bool {
	hasOthers := strings.ContainsFunc(name, func(c rune) bool { return !isNameRune(c) })
	return len(name) <= 253 && !hasOthers && !slices.Contains(strings.Split(name, "."), "")
}

func (r rule) hasPort(port uint16) bool { return r.port == 0 || r.port == port }

// allowName reports whether a canonical name may be looked up.
func (rules Rules) allowName(name string, port uint16) bool {
	return slices.ContainsFunc(rules, func(r rule) bool {
		suffix, isWildcard := strings.CutPrefix(r.name, "*")
		return r.hasPort(port) && (r.name == name || isWildcard && strings.HasSuffix(name, suffix))
	})
}

// allowAddress reports whether an address may be dialled. named is true if a name
// that is allowed led to it, which like the rule * is enough only for a public one.
func (rules Rules) allowAddress(to netip.AddrPort, named bool) bool {
	public := isPublic(to.Addr())
	return named && public || slices.ContainsFunc(rules, func(r rule) bool {
		return r.hasPort(to.Port()) && (r.addresses.Contains(to.Addr()) || r.name == "*" && public)
	})
}

// Lists reports whether a name or an address is listed, for any port, but not by a wildcard.
func (rules Rules) Lists(host string) bool {
	address, _ := parseAddress(host)
	return slices.ContainsFunc(rules, func(r rule) bool { return r.name == host || r.addresses.Contains(address) })
}

var (
	// reserved is what is not the internet, besides what package netip knows of.
	reserved = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),     // this network
		netip.MustParsePrefix("100.64.0.0/10"), // carriers' and VPNs' own networks
		netip.MustParsePrefix("192.0.0.0/24"),  // protocols
		netip.MustParsePrefix("198.18.0.0/15"), // benchmarks
		netip.MustParsePrefix("240.0.0.0/4"),   // future use
		netip.MustParsePrefix("2001::/32"),     // Teredo and 6to4, which hold an IPv4 address
		netip.MustParsePrefix("2002::/16"),
	}
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	// nat64 ends in the IPv4 address to which a gateway passes the connection.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

// isPublic reports whether an address is on the internet, and not loopback,
// link-local, private or otherwise reserved.
func isPublic(address netip.Addr) bool {
	address = address.Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	isReserved := slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(address) })
	return address.IsGlobalUnicast() && !address.IsPrivate() && !isReserved && (address.Is4() || globalIPv6.Contains(address))
}
