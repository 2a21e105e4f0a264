//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/lab/wan"
	"rouse/internal/model/machine"
)

const (
	anycast4, anycast6 = "203.0.113.1", "2001:db8:a::1"
	bgpPassword        = "between us"
)

// site is a router with a client, an edge and hosts, each in a namespace of its own.
//
//	client ─┐                         ┌─ client
//	edge ───┼─ ams router ═ iad router ┼─ edge
//	hosts ──┘  (Pebble)               └─ host
type site struct {
	region         string
	number         int
	router, client *place
}

func (s *site) attach(name string, n int) *place {
	p := newPlace(s.router.t, false)
	link{s.number, n}.connect(s.router, p, name)
	return p
}

func (s *site) addNode(c *testCluster, name string, n int, flags ...string) *place {
	p := s.attach(name, n)
	addr := link{s.number, n}.v4(2)
	added := c.add(strings.Join(append([]string{name, s.region, "--api", addr + ":4280", "--domain", "apps.example"}, flags...), " "))
	bind := netip.MustParseAddrPort(addr + ":7946")
	added.Command = p.command(binary(c.t))
	added.Site = &wan.Site{Bind: bind, Advertise: bind}
	added.Env = append(added.Env, "ROUSE_BGP_PASSWORD="+bgpPassword)
	return p
}

func (s *site) addEdge(c *testCluster, flags []string) {
	const as = 64600
	own := link{s.number, 1}
	s.addNode(c, s.region+"-edge", own.n, append(flags, "--roles edge --http :80 --https :443 --withdraw-delay 1s",
		fmt.Sprint("--anycast 203.0.113.0/24,2001:db8:a::/48 --bgp-as ", as),
		fmt.Sprintf("--bgp-router %s=6450%d,%s=6450%[2]d", own.v4(1), s.number, own.v6(1)))...).
		ip("address add "+anycast4+" dev lo", "address add "+anycast6+" dev lo")
	s.client = s.attach("client", 9)
	other := 3 - s.number
	s.router.route(64500+s.number, own.v4(1), neighbour{own, 2, as, bgpPassword}, neighbour{link{0, 0}, other, 64500 + other, ""})
}

// TestTheWholeRoad follows docs/guides/cluster.md.
func TestTheWholeRoad(t *testing.T) {
	for _, program := range []string{"bird", "pebble", "ip", "nsenter"} {
		FindProgram(t, program)
	}
	withMesh(t, func() {
		ams := &site{region: "ams", number: 1, router: newPlace(t, true)}
		iad := &site{region: "iad", number: 2, router: newPlace(t, false)}
		link{0, 0}.connect(ams.router, iad.router, "iad")
		ams.router.ip("route add 10.2.0.0/16 via 10.0.0.2", "route add fd00:2::/32 via fd00::2")
		underlay := newCapture(ams.router, iad.router)
		ca := startPebble(t, "10.0.0.1", anycast4, 80, 443, time.Hour)
		c := newClusterOn(t, nil)
		for _, s := range []*site{ams, iad} {
			s.addEdge(c, slices.Concat(ca.flags, map[*site][]string{ams: {"--bgp-restart-time 20s"}}[s]))
			s.addNode(c, s.region+"-host", 2, "--roles host")
		}
		ams.addNode(c, "ams-spare", 3, "--roles host")
		Check(t, c.Start(t.Context()))
		amsEdge := c.nodes["ams-edge"]
		iadEdge := c.nodes["iad-edge"]

		// The answer says which edge the request met, and which machine.
		const hostname, secret = "www.shop.example", "a-secret-of-the-visitors"
		visit := func(s *site, ip string) (got answer, way string) {
			web := browser(s.client.dialer(netip.AddrPortFrom(netip.MustParseAddr(ip), 443).String()), ca.roots)
			got = read(web.Post("https://"+hostname+"/fields?"+secret, secret, strings.NewReader(secret)))
			_, edge, _ := strings.Cut(got.body, "Fly-Region: ")
			return got, fmt.Sprintf("%d %.3s %s", got.status, edge, got.machine())
		}
		awaitRoute := func(s *site, via link, end int) {
			Eventually(t, fmt.Sprint(s.region, " routes by ", via), func() bool {
				routes := s.router.ip("route show 203.0.113.0/24", "route show table all 2001:db8:a::/48")
				return strings.Contains(routes, "via "+via.v4(end)+" ") && strings.Contains(routes, "via "+netip.MustParseAddr(via.v6(end)).String()+" ")
			})
		}
		awaitRoute(ams, link{1, 1}, 2)
		awaitRoute(iad, link{2, 1}, 2)

		a := amsEdge.deploy("shop", settings{top: inAms, service: suspends + "force_https = true", wake: "idle = '300ms'\npatience = '20s'\nregions = ['ams', 'iad']", standby: true})
		primary := a.machines()[0]
		standby := a.machines()[1]
		a.scale(1, "--region", "iad")
		abroad := a.machineOn("iad-host")
		a.rouse("certs", "add", hostname, "--app", "shop")
		Eventually(t, "the certificate is at both edges", func() bool {
			return strings.Contains(amsEdge.rouse("certs", "list"), "ready") && strings.Contains(iadEdge.rouse("certs", "list"), "ready")
		})
		Equal(t, "the edge that the authority cannot reach has ordered", iadEdge.logged("a certificate was issued"), true)

		for _, ip := range []string{anycast4, anycast6} {
			for s, nearest := range map[*site]string{ams: primary.ID, iad: abroad.ID} {
				Check(t, a.Client.Wait(t.Context(), a.name, nearest, machine.Suspended))
				a.via(iadEdge)
				got, way := visit(s, ip)
				Equal(t, "from "+s.region+" to "+ip, way+" "+got.wokeFrom(), "200 "+s.region+" "+nearest+" suspended")
			}
		}

		// An edge that is upgraded keeps its routes, until its new process has announced them too.
		sessions := func() int { return strings.Count(amsEdge.Log(), "a BGP session is up") }
		before := sessions()
		Check(t, amsEdge.Upgrade())
		for afterwards := 0; afterwards < 10 && !t.Failed(); {
			for _, ip := range []string{anycast4, anycast6} {
				_, way := visit(ams, ip)
				Equal(t, "from ams, during its edge's upgrade", way, "200 ams "+primary.ID)
			}
			if sessions() == before+2 {
				afterwards++
			}
		}

		// An edge that stops withdraws first, and takes visitors until they have moved.
		stopped := make(chan error)
		go func() { stopped <- iadEdge.Stop() }()
		awaitRoute(iad, link{0, 0}, 1)
		Equal(t, "the edge still serves", read(browser(dialTo("10.2.1.2:443"), ca.roots).Get("https://"+hostname)).status, http.StatusOK)
		for _, ip := range []string{anycast4, anycast6} {
			_, way := visit(iad, ip)
			Equal(t, "from iad, without its edge", way, "200 ams "+primary.ID)
		}
		Check(t, <-stopped)
		Check(t, iadEdge.Start())
		awaitRoute(iad, link{2, 1}, 2)

		// An edge dies, and then the host with the machine nearest to the other.
		iadEdge.Kill()
		awaitRoute(iad, link{0, 0}, 1)
		a.await(machine.Suspended)
		ams.router.ip("link set " + primary.Host + " down")
		c.nodes[primary.Host].Kill()
		Eventually(t, "the standby serves", func() bool {
			got := read(browser(iad.client.dialer(anycast4+":443"), ca.roots).Get("https://" + hostname + "/?" + secret))
			return a.ok(got).machine() == standby.ID || t.Failed()
		})
		ams.router.ip("link set " + primary.Host + " up")

		// The capture sees what is in clear, as this request is. It comes after all the others.
		const bait = "sent-without-tls"
		redirect := read(browser(ams.client.dialer(anycast4+":80"), nil).Get("http://" + hostname + "/" + bait))
		Equal(t, "the redirect", redirect.header.Get("Location"), "https://"+hostname+"/"+bait)
		Eventually(t, "the capture has that request", func() bool { return underlay.count("GET /"+bait, netip.MustParseAddrPort(anycast4+":80")) > 0 })
		for _, text := range []string{secret, "Rouse-Hop", "Fly-Client-IP", "PRIVATE KEY"} {
			Equal(t, "packets between servers with "+text, underlay.count(text, netip.AddrPort{}), 0)
		}
		if host := c.nodes[primary.Host].Site.Bind.Addr(); underlay.count("", netip.AddrPortFrom(host, 7949)) == 0 {
			t.Error("the capture has none of the mesh's packets")
		}
	})
}
