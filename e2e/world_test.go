//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"rouse/internal/client"
	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
	"rouse/internal/peer"
)

// The world is a second namespace of the test's own, beside the node's.
const (
	serverIP    = "192.0.2.1"
	worldIP     = "192.0.2.2"
	linkLocalIP = "169.254.7.7"
)

// inWorld runs a function in that namespace.
var inWorld func(func() error) error

// newWorld serves DNS there, and HTTP that answers with the caller's address. It returns
// flags that open the node's ports to all, and say that a cluster port is in the world.
func newWorld(t *testing.T) []string {
	world := newPlace(t, false)
	inWorld = world.do
	Check(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "world"}, PeerName: "server", PeerNamespace: netlink.NsFd(world.handle)}))
	Check(t, raise("world", worldIP, serverIP))
	Check(t, inWorld(func() error { return raise("server", serverIP, worldIP, linkLocalIP) }))
	Check(t, inWorld(func() error { return serveWorld(t) }))
	Check(t, os.Setenv(peer.KeyVariable, peer.NewKey().Text())) //nolint:usetesting // the process is this parallel test's alone
	return []string{"--http", "0.0.0.0:80", "--api", "0.0.0.0:4280", "--bind", "0.0.0.0:7946", "--advertise", worldIP + ":7946", "--mesh", "none"}
}

func raise(name, gateway string, ips ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, ip := range ips {
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(ip), Mask: net.CIDRMask(24, 32)}}))
	}
	return errors.Join(err, netlink.LinkSetUp(link), netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(gateway)}))
}

func serveWorld(t *testing.T) error {
	for _, addr := range []string{":80", ":7947"} {
		listener, err := net.Listen("tcp4", addr)
		if err != nil {
			return err
		}
		server := &http.Server{ReadHeaderTimeout: Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, strings.Split(r.RemoteAddr, ":")[0])
		})}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
	}
	socket, err := net.ListenPacket("udp4", worldIP+":53")
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.RecursionAvailable = true
			if query.Question[0].Qtype == dns.TypeA {
				reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(worldIP)}}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
	return nil
}

func (s subject) isFenced() {
	Equal(s.t, "the lookup", s.ask("lookup", "world.test"), worldIP)
	Equal(s.t, "the address that the world sees", s.ask("fetch", "world.test:80"), serverIP)

	// As a reload of the server's firewall does, but in this test's namespace.
	Check(s.t, netns.Drop())
	Eventually(s.t, "the firewall is back", func() bool { return s.logged("it was written again") })

	other := s.newProbe("other", s.driver, "")
	s.rouse("deploy", other.dir)
	defer func() { Check(s.t, s.Client.DeleteApp(s.t.Context(), other.name)) }()
	Equal(s.t, "another app, through the edge", s.ask("fetch", serverIP+":80", "other.localhost"), "1")

	s.callsPrivately(other)

	neighbour := other.machine().PrivateIP
	gateway := strings.Join(append(strings.Split(neighbour.String(), ".")[:2], "0", "1"), ".")
	for _, addr := range []string{
		neighbour.String() + ":8080", gateway + ":4280", serverIP + ":4280", gateway + ":7947", worldIP + ":7947", linkLocalIP + ":80",
	} {
		conn, err := net.DialTimeout("tcp", addr, Patience)
		Check(s.t, err) // so that it is the firewall which refuses below
		conn.Close()
		Contains(s.t, s.ask("fetch", addr), "no route to host")
	}
	ErrorContains(s.t, inWorld(func() error {
		conn, err := net.DialTimeout("tcp", neighbour.String()+":8080", Patience)
		if err == nil {
			conn.Close()
		}
		return err
	}), "no route to host")
}

func (s subject) callsPrivately(other *app) {
	Contains(s.t, s.ask("fetch", "other.internal:80"), "takes no requests from "+s.name)
	Contains(s.t, s.ask("lookup", "none.flycast"), "no such host")
	Equal(s.t, "a name of the site's own", s.ask("lookup", "wiki.internal"), worldIP)
	if s.driver.IsVM() { // the rest is the same for all, and costs a boot
		return
	}

	dir := s.t.TempDir()
	WriteFiles(s.t, dir, map[string]string{"private.toml": fmt.Sprintf("app = 'other'\nprocesses.app = './probe'\n"+
		"wake = { public = false, allow_from = [%q], budget = '%s' }\n[[services]]\nports = [{ port = 80, handlers = ['http'] }, { port = 5432 }]", s.name, 2*Patience)})
	s.rouse("deploy", other.dir, "--config", dir+"/private.toml")
	other.act(client.Suspend)
	Equal(s.t, "a raw connection that wakes it", s.ask("fetch", "other.flycast:5432"), "1")
	Check(s.t, s.Upgrade())
	Check(s.t, s.AwaitReplaced())
	Equal(s.t, "a request, after a live upgrade", s.ask("fetch", "other.internal:8080"), "2")
	Contains(s.t, s.ask("fetch", serverIP+":80", "other.localhost"), "unknown_host")
}
