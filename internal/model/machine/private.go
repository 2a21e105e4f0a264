package machine

import (
	"crypto/sha256"
	"net/netip"
	"strings"
)

// PrivateSuffixes follow an app's name in the names by which machines reach it.
var PrivateSuffixes = []string{".internal", ".flycast"}

// PrivateRange holds the addresses of private names. No network uses the range, and a connection
// to it goes no further than the proxy on the machine's own host.
var PrivateRange = netip.MustParsePrefix("240.0.0.0/5")

// PrivateApp returns the app that a private name stands for, or nothing.
func PrivateApp(name string) string {
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	for _, suffix := range PrivateSuffixes {
		if app, found := strings.CutSuffix(name, suffix); found && namePattern.MatchString(app) {
			return app
		}
	}
	return ""
}

// PrivateAddress returns an app's private address. It follows from the name alone, so a DNS
// answer that a machine has cached is good on every host and after any restart.
func PrivateAddress(app string) netip.Addr {
	sum := sha256.Sum256([]byte(app))
	return netip.AddrFrom4([4]byte{240 | sum[0]&7, sum[1], sum[2], sum[3]})
}

// SelfName is where a machine reaches its own host, to stay awake or to sleep.
const SelfName = "self.rouse.internal"

// SelfAddress is the address of SelfName. It is no app's, since no app's name has dots.
var SelfAddress = PrivateAddress(SelfName)

// Caller is a machine that has made a connection to a private name.
type Caller struct {
	App, Machine string
	// Dialled is the address that the machine connected to. A plain process has none, and names the app in its Host field.
	Dialled netip.AddrPort
	// VMExited is set if the machine is a VM, and is closed when its run ends.
	VMExited <-chan struct{}
}
