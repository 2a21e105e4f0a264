//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	vnetns "github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
)

// place is a network namespace that lasts as long as the confined test's process, and so
// through all its clean-ups.
type place struct {
	t      *testing.T
	handle vnetns.NsHandle
}

func onOwnThread(act func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		result <- act()
	}()
	return <-result
}

// newPlace returns a new namespace, or with own the one that the test was confined to.
func newPlace(t *testing.T, own bool) *place {
	if !netns.Confined() {
		t.Fatal("places need a namespace of the test's own")
	}
	p := &place{t: t}
	open := map[bool]func() (vnetns.NsHandle, error){false: vnetns.New, true: vnetns.Get}[own]
	Check(t, onOwnThread(func() (err error) { p.handle, err = open(); return err }))
	// Addresses work at once, without the wait to see whether another has them.
	_ = p.do(func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0) })
	return p
}

func (p *place) do(act func() error) error {
	return onOwnThread(func() error {
		if err := vnetns.Set(p.handle); err != nil {
			return err
		}
		return act()
	})
}

func (p *place) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.handle) }

// command returns the words that run a program there.
func (p *place) command(words ...string) []string {
	return append([]string{FindProgram(p.t, "nsenter"), "--net=" + p.path()}, words...)
}

func (p *place) ip(lines ...string) string {
	p.t.Helper()
	words := p.command(FindProgram(p.t, "ip"), "-batch", "-")
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	output, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("ip %q: %s", lines, output)
	}
	return string(output)
}

func (p *place) dialer(addr string) dialer {
	return func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = p.do(func() error { conn, err = new(net.Dialer).DialContext(ctx, "tcp", addr); return err })
		return conn, err
	}
}

// link is number n of a site: 10.SITE.N.1 at the router, and .2 at the other end.
type link struct{ site, n int }

func (l link) v4(end int) string { return fmt.Sprintf("10.%d.%d.%d", l.site, l.n, end) }
func (l link) v6(end int) string { return fmt.Sprintf("fd00:%d:%d::%d", l.site, l.n, end) }

func (l link) connect(router, other *place, name string) {
	router.ip(fmt.Sprintf("link add %s type veth peer name up0 netns %s", name, other.path()),
		"address add "+l.v4(1)+"/24 dev "+name, "address add "+l.v6(1)+"/64 dev "+name, "link set "+name+" up")
	other.ip("link set lo up", "address add "+l.v4(2)+"/24 dev up0", "address add "+l.v6(2)+"/64 dev up0", "link set up0 up",
		"route add default via "+l.v4(1), "route add ::/0 via "+l.v6(1))
}

// neighbour is a BGP session in each family.
type neighbour struct {
	link
	end, as  int
	password string
}

// route runs BIRD there.
func (p *place) route(as int, id string, neighbours ...neighbour) {
	Check(p.t, p.do(func() error {
		_ = os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0)
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	}))
	config := "log stderr all;\nrouter id " + id + ";\nprotocol device {}\n"
	for _, family := range []string{"ipv4", "ipv6"} {
		config += "protocol kernel { " + family + " { export where source = RTS_BGP; }; }\n"
		for _, n := range neighbours {
			addr := map[string]string{"ipv4": n.v4(n.end), "ipv6": n.v6(n.end)}[family]
			password := ""
			if n.password != "" {
				password = fmt.Sprintf("password %q;", n.password)
			}
			config += fmt.Sprintf("protocol bgp { local as %d; neighbor %s as %d; %s connect delay time 1; connect retry time 1; error wait time 1,1;\n"+
				"%s { import all; export all; }; }\n", as, addr, n.as, password, family)
		}
	}
	dir := p.t.TempDir()
	WriteFiles(p.t, dir, map[string]string{"bird.conf": config})
	words := p.command(FindProgram(p.t, "bird"), "-f", "-c", filepath.Join(dir, "bird.conf"), "-s", filepath.Join(dir, "s"))
	daemon(p.t, exec.Command(words[0], words[1:]...))
}

// capture keeps every packet that passes any interface of some places, until the test ends.
type capture struct {
	mu      sync.Mutex
	packets [][]byte
}

func newCapture(places ...*place) *capture {
	c := &capture{}
	for _, p := range places {
		c.listen(p)
	}
	return c
}

func (c *capture) listen(p *place) {
	const everyProtocol = unix.ETH_P_ALL << 8 // in network order
	var fd int
	Check(p.t, p.do(func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, everyProtocol)
		return err
	}))
	Check(p.t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20))
	socket := os.NewFile(uintptr(fd), "capture")
	p.t.Cleanup(func() { socket.Close() })
	go func() {
		buffer := make([]byte, 1<<16)
		for n, err := socket.Read(buffer); err == nil; n, err = socket.Read(buffer) {
			c.mu.Lock()
			c.packets = append(c.packets, bytes.Clone(buffer[:n]))
			c.mu.Unlock()
		}
	}()
}

// count returns how many packets have the text, and if to is valid go to that IPv4 address and port.
func (c *capture) count(text string, to netip.AddrPort) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, packet := range c.packets {
		if bytes.Contains(packet, []byte(text)) && (!to.IsValid() || len(packet) >= 24 && packet[0] == 0x45 &&
			to == netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[16:20])), uint16(packet[22])<<8|uint16(packet[23]))) {
			n++
		}
	}
	return n
}
