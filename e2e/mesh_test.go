//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"rouse/internal/lab/netns"
	. "rouse/internal/lab/testenv"
	"rouse/internal/peer"
)

// withMesh runs a test in a namespace, where its nodes may add their interfaces.
func withMesh(t *testing.T, test func()) {
	Root(t)
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		Skip(t, "there is no /dev/net/tun")
	}
	inNamespace(t, test)
}

func TestTheClusterKeyIsRotatedUnderTrafficThroughTheMesh(t *testing.T) {
	withMesh(t, func() {
		const edge = " ams --mesh wireguard --roles edge --https 127.0.0.1:0"
		c := newClusterOn(t, nil, "one"+edge, "two"+edge, "host ams --mesh wireguard --roles host")
		one := c.nodes["one"]
		two := c.nodes["two"]
		host := c.nodes["host"]
		a := one.deploy("web", settings{})
		roots := one.importCertificate("web.localhost", "--app", "web").Roots
		pid := a.via(two).get("/pid").body
		t.Log("the kernel's WireGuard is in use:", host.logged(`"in_kernel":true`))
		_, err := net.Dial("tcp", peer.RequestPort.Of(host.Site.Bind).String())
		ErrorContains(t, err, "refused")

		var posts atomic.Int64
		restart := func(n *node, key string) {
			web := browser(dialTo(map[bool]*node{true: two, false: one}[n == one].HTTPS), roots)
			done := make(chan struct{})
			post := func() {
				a.ok(read(web.Post(fmt.Sprint("https://web.localhost/sum?id=", posts.Add(1)-1), "", strings.NewReader("body"))))
			}
			var traffic sync.WaitGroup
			defer traffic.Wait()
			defer close(done)
			traffic.Go(func() {
				for !t.Failed() {
					select {
					case <-done:
						post()
						return
					default:
						post()
					}
				}
			})
			Check(t, n.Stop())
			n.Env = []string{peer.KeyVariable + "=" + key}
			Check(t, n.Start())
		}
		_, old, _ := strings.Cut(one.Env[0], "=")
		next := peer.NewKey().Text()
		for _, key := range []string{old + "," + next, next + "," + old, next} {
			if key == next { // one is given the wrong half, and then put right
				Check(t, two.Stop())
				two.Env = []string{peer.KeyVariable + "=" + old}
				Check(t, two.Start())
			}
			for _, n := range []*node{two, one, host} {
				restart(n, key)
			}
			Equal(t, "the rotation is shown", strings.Contains(two.rouse("hosts"), "ALSO ACCEPTED"), key != next)
		}
		a.wantPosts(int(posts.Load()))

		host.Kill()
		Check(t, host.Start())
		Equal(t, "the machine's process", a.get("/pid").body, pid)
		for _, n := range c.nodes {
			Equal(t, "a tunnel was overdue", n.logged("no tunnel"), false)
		}

		// Gossip gets through to this one, and the mesh does not.
		Check(t, two.Stop())
		Check(t, netns.Drop(fmt.Sprintf("udp dport %d", peer.MeshPort.Of(two.Site.Bind).Port())))
		Check(t, two.Start())
		Contains(t, two.rouse("hosts"), "ok, no tunnel")
		Equal(t, "its readiness", two.statusOf("GET /readyz"), http.StatusServiceUnavailable)
		Check(t, netns.Drop())
		Eventually(t, "it is ready", func() bool { return two.statusOf("GET /readyz") == http.StatusOK })

		for want, change := range map[string]func(*node){
			"another cluster key": func(n *node) { n.Env = []string{peer.KeyVariable + "=" + old} },
			"give all nodes the same": func(n *node) {
				n.Env = one.Env
				n.Flags = append(n.Flags, "--mesh", "none")
			},
		} {
			n := c.add(fmt.Sprint("late", len(want), " ams --mesh wireguard"))
			change(n)
			ErrorContains(t, n.Start(), want)
			c.Nodes = slices.Delete(c.Nodes, 3, 4)
			n.wantNowhere("an app's name", "web.localhost")
		}
		one.awaitSQL("SELECT count(*) FROM hosts", "3")
	})
}
