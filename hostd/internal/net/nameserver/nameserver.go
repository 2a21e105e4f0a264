// Package nameserver is the name server of a host's machines. It answers for apps' private
// names, and passes every other query on as it is.
package nameserver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"rouse/internal/model/machine"
)

const (
	maxDatagram = 4096
	// An app's address never changes, so only the app's existence can go stale.
	answerSeconds = 30
	// forwardTimeout is for each resolver, and leaves time for a second within a client's own.
	forwardTimeout = 2 * time.Second
	// maxForwards is for each machine, so that one cannot use up the others' share.
	maxForwards = 64
)

// Server answers machines.
type Server struct {
	Resolvers []netip.AddrPort
	// IsMachine and IsApp must not block.
	IsMachine func(netip.Addr) bool
	IsApp     func(name string) bool

	mu       sync.Mutex // guards forwards
	forwards map[netip.Addr]int
}

// Serve answers on socket until ctx ends.
func (s *Server) Serve(ctx context.Context, socket *net.UDPConn) {
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	s.forwards = map[netip.Addr]int{}
	for buffer := make([]byte, maxDatagram); ; {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		var query dns.Msg
		if !s.IsMachine(from.Addr()) || query.Unpack(buffer[:n]) != nil || query.Response {
			continue
		}
		if reply := s.answer(&query); reply != nil {
			_, _ = socket.WriteToUDPAddrPort(reply, from) // the machine asks again
		} else if s.count(from.Addr(), 1) {
			asked := slices.Clone(buffer[:n])
			forwarding.Go(func() {
				defer s.count(from.Addr(), -1)
				_, _ = socket.WriteToUDPAddrPort(s.forward(ctx, &query, asked), from)
			})
		}
	}
}

// count reports false, and changes nothing, if the machine has too many queries under way.
func (s *Server) count(machine netip.Addr, change int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.forwards[machine]+change > maxForwards {
		return false
	}
	s.forwards[machine] += change
	if s.forwards[machine] == 0 {
		delete(s.forwards, machine)
	}
	return true
}

// answer returns nil for a query that is not this server's. A name under .internal that
// is no app's may be the site's own.
func (s *Server) answer(query *dns.Msg) []byte {
	if len(query.Question) != 1 {
		return nil
	}
	question := query.Question[0]
	reply := new(dns.Msg).SetReply(query)
	app := machine.PrivateApp(question.Name)
	known := app != "" && s.IsApp(app)
	if strings.EqualFold(question.Name, machine.SelfName+".") {
		app = machine.SelfName
		known = true
	}
	switch {
	case known && question.Qtype == dns.TypeA:
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerSeconds}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: machine.PrivateAddress(app).AsSlice()}}
	case known:
	case strings.HasSuffix(strings.ToLower(question.Name), ".flycast."):
		reply.Rcode = dns.RcodeNameError
	default:
		return nil
	}
	reply.Authoritative = true
	reply.RecursionAvailable = true
	packed, _ := reply.Pack() // its name was unpacked
	return packed
}

func (s *Server) forward(ctx context.Context, query *dns.Msg, asked []byte) []byte {
	for _, resolver := range s.Resolvers {
		if reply, err := ask(ctx, resolver, asked); err == nil {
			return reply
		}
	}
	failure, _ := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure).Pack()
	return failure
}

func ask(ctx context.Context, resolver netip.AddrPort, query []byte) ([]byte, error) {
	socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(resolver))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	if _, err := socket.Write(query); err != nil {
		return nil, err
	}
	reply := make([]byte, maxDatagram)
	n, err := socket.Read(reply)
	return reply[:n], err
}
