// Package nameserver is the name server of a host's machines. It answers for apps' private
// names, and forwards every other query to the resolvers.
package nameserver

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"rouse/internal/model/machine"
)

const (
	maxDatagram = 4096
	// answerSeconds is an answer's TTL. An app's address never changes, so only its existence can go stale.
	answerSeconds = 30
	// forwardTimeout is for each resolver, and leaves time for a second resolver within a client's own timeout.
	forwardTimeout = 2 * time.Second
	// maxForwards caps each machine's forwarded queries, so that one machine cannot use up the others' share.
	maxForwards = 64
)

// Server answers machines' queries.
type Server struct {
	Resolvers []netip.AddrPort
	// IsMachine and IsApp must not block.
	IsMachine func(netip.Addr) bool
	IsApp     func(name string) bool

	mu       sync.Mutex // guards forwards
	forwards map[netip.Addr]int
}

// Serve answers on socket until ctx ends, and closes the socket.
func (s *Server) Serve(ctx context.Context, socket *net.UDPConn) {
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	s.forwards = map[netip.Addr]int{}
	server := dns.Server{
		PacketConn:    socket,
		UDPSize:       maxDatagram,
		MsgAcceptFunc: acceptQueries,
		Handler:       dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { s.handle(ctx, w, query) }),
	}
	_ = server.ActivateAndServe() // it returns when the socket is closed and every handler has ended
}

// acceptQueries accepts every kind of query, since a resolver may know kinds that this server does not.
func acceptQueries(header dns.Header) dns.MsgAcceptAction {
	const responseBit = 1 << 15
	if header.Bits&responseBit != 0 {
		return dns.MsgIgnore
	}
	return dns.MsgAccept
}

// handle drops a query that it cannot serve, and an answer that it cannot send: the machine asks again.
func (s *Server) handle(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) {
	from := w.RemoteAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	if !s.IsMachine(from) {
		return
	}
	if reply := s.answer(query); reply != nil {
		_ = w.WriteMsg(reply)
		return
	}
	if !s.count(from, 1) {
		return
	}
	defer s.count(from, -1)
	for _, resolver := range s.Resolvers {
		if reply, err := forward(ctx, resolver, query); err == nil {
			_, _ = w.Write(reply)
			return
		}
	}
	_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeServerFailure))
}

// count changes a machine's number of forwarded queries. It reports false, and changes nothing,
// if that would pass maxForwards.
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

// answer returns nil for a query that is to be forwarded. That includes a name under .internal
// that belongs to no app, since the site's own resolvers may know it.
func (s *Server) answer(query *dns.Msg) *dns.Msg {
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
		// The name exists, and has no record of this type.
	case strings.HasSuffix(strings.ToLower(question.Name), ".flycast."):
		reply.Rcode = dns.RcodeNameError
	default:
		return nil
	}
	reply.Authoritative = true
	reply.RecursionAvailable = true
	return reply
}

// forward returns a resolver's reply as it was sent, so that it keeps the size which the machine allowed.
func forward(ctx context.Context, resolver netip.AddrPort, query *dns.Msg) ([]byte, error) {
	conn, err := dns.Dial("udp", resolver.String())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	conn.UDPSize = maxDatagram
	if err := conn.WriteMsg(query); err != nil {
		return nil, err
	}
	return conn.ReadMsgHeader(nil)
}
