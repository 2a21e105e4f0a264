package proxy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

const (
	getOther = "GET / HTTP/1.1\nHost: other.test\n\n"
	shedding = "rouse_shed_total"
)

// visitFrom is visit from another address, at the fixture's own proxy.
func (f *fixture) visitFrom(addr, front, text string) *side {
	f.t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(addr)}}
	return f.newSide(dialer.Dial("tcp", front)).send(text)
}

func withSlots(size int) func(*Options) {
	return func(o *Options) {
		o.MaxConnections = size
		o.HeadTimeout = time.Hour
		o.SilenceTimeout = time.Hour
	}
}

func echoSize(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	fmt.Fprint(w, n)
}

func TestOneAddressThatFillsTheNodeKeepsNobodyOut(t *testing.T) {
	const unfinished = "POST / HTTP/1.1\nHost: app.test\nContent-Length: 2\n\nh"
	for name, text := range map[string]string{
		"silent":           "",
		"half a head":      "GET / HT",
		"idle":             get,
		"unfinished POSTs": unfinished,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, asHost, withSlots(64))
			f.addOtherApp()
			f.serveApp(echoSize)
			front := f.addr
			earlier := f.visit(unfinished)
			for range 80 {
				f.visitFrom("127.0.0.2", front, text)
			}
			f.visit(getOther).expect("HTTP/1.1 200 ")
			f.visitFrom("127.0.0.2", front, getOther).expect("HTTP/1.1 200 ") // another visitor behind the same NAT
			f.behindEdge(nil)
			f.visit(get).expect("HTTP/1.1 200 ")
			earlier.send("i").expect("HTTP/1.1 200 ")
			Equal(t, "the shedding was counted", f.metric(shedding) > 0, true)
		})
	}
}

func TestOneAddressCannotKeepItsSlotsWithOneBriefRequestAfterAnother(t *testing.T) {
	f := newFixture(t, withSlots(16))
	f.addOtherApp()
	f.serveApp(echoSize)
	var flooding sync.WaitGroup
	defer flooding.Wait()
	for range 16 {
		busy := f.visitFrom("127.0.0.2", f.addr, "")
		defer busy.conn.Close()
		flooding.Go(func() {
			for err := error(nil); err == nil; time.Sleep(5 * time.Millisecond) {
				_, _ = io.WriteString(busy.conn, toWire.Replace(get)) // the read fails too
				_, err = busy.in.Read(make([]byte, 1000))
			}
			busy.conn.Close()
		})
	}
	f.visit(getOther).expect("HTTP/1.1 200 ")
}

func TestATrickleGivesWayThoughItsAppHasAnswered(t *testing.T) {
	f := newFixture(t)
	f.configure(machine.Config{Services: []machine.Service{{Autostop: machine.AutostopStop}}})
	visitor := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 100\n\nh")
	f.accept().skipHead().expect("h").send(ok)
	visitor.expect(ok)
	Eventually(t, "room is made", func() bool { return f.gates.MakeRoom(t.Context(), machine.Resources{MemoryMB: 1}, "") })
	visitor.expectEnd()
}

func TestOneAddressMayHaveMostOfANodeThatIsNotFull(t *testing.T) {
	f := newFixture(t, withSlots(64))
	f.serveApp(echoSize)
	var visitors []*side
	for range 60 {
		visitors = append(visitors, f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 2\n\nh"))
	}
	f.awaitMetric("rouse_gate_in_flight_requests", 60)
	for _, v := range visitors {
		v.send("i").expect("HTTP/1.1 200 ")
	}
	Equal(t, "what was shed", f.metric(shedding), 0)
}

func TestBehindATrustedProxyTheHeaviestAppGivesWay(t *testing.T) {
	f := newFixture(t, withSlots(64), func(o *Options) { o.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")} })
	f.addOtherApp()
	f.setState(machine.Starting)
	upload := f.visit("POST / HTTP/1.1\nHost: other.test\nContent-Length: 2\n\nh")
	first := f.visit(get)
	f.awaitMetric(held, 1)
	for range 70 {
		f.visit(get)
	}
	f.visit(getOther).expect("HTTP/1.1 200 ")
	first.expectFailure(http.StatusServiceUnavailable, "node_overloaded")
	upload.send("i").expect("HTTP/1.1 200 ")
}

func TestTwoEdgesCannotFillAHostWithOneApp(t *testing.T) {
	f := newFixture(t, asHost, withSlots(64))
	f.addOtherApp()
	f.setState(machine.Starting)
	front := f.addr
	for range 2 {
		f.behindEdge(nil)
		for range 32 {
			f.visit(get)
		}
	}
	Eventually(t, "each request is held or refused", func() bool { return f.metric(held)+f.metric(shedding) >= 60 })
	Equal(t, "the app has no more than half of the host", f.metric(held) <= 32, true)
	f.visitFrom("127.0.0.1", front, getOther).expect("HTTP/1.1 200 ")
}

func TestMaxHeldAppliesToBrowsersThatWouldGetTheWaitingPage(t *testing.T) {
	const navigation = "GET / HTTP/1.1\nHost: app.test\nSec-Fetch-Mode: navigate\n\n"
	f := newFixture(t)
	wake := machine.Wake{MaxHeld: 2, WaitingPage: machine.Duration(time.Hour), Budget: machine.Duration(2 * time.Hour)}
	f.configure(machine.Config{Services: []machine.Service{{}}, Wake: wake})
	f.setState(machine.Starting)
	f.visit(navigation)
	f.visit(navigation)
	f.awaitMetric(held, 2)
	f.visit(navigation).expectFailure(http.StatusServiceUnavailable, "too_many_held")
	Equal(t, "what was shed", f.metric(shedding), 1)
}

func TestATrickleIsCutOffWhenItsMachineMustGiveWay(t *testing.T) {
	onEveryWay(t, func(t *testing.T, f *fixture) {
		f.configure(machine.Config{Services: []machine.Service{{Autostop: machine.AutostopStop}}})
		visitor := f.visit("POST / HTTP/1.1\nHost: app.test\nContent-Length: 100\n\nh")
		app := f.accept().skipHead().expect("h")
		Eventually(t, "room is made", func() bool { return f.gates.MakeRoom(t.Context(), machine.Resources{MemoryMB: 1}, "") })
		Contains(t, visitor.expectFailure(http.StatusRequestTimeout, "client_timeout"), "too slowly")
		app.expectEnd()
	})
}
