package nameserver_test

import (
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"rouse/hostd/internal/net/nameserver"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func listen(t *testing.T) (*net.UDPConn, netip.AddrPort) {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket, socket.LocalAddr().(*net.UDPAddr).AddrPort()
}

// startResolver answers every query with a TXT record.
func startResolver(t *testing.T) netip.AddrPort {
	socket, addr := listen(t)
	server := dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{"from the resolver"}}}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }() // it ends with the socket
	return addr
}

// start serves the app "db" to the one machine at 127.0.0.1.
func start(t *testing.T, resolvers ...netip.AddrPort) netip.AddrPort {
	socket, addr := listen(t)
	server := nameserver.Server{
		Resolvers: resolvers,
		IsMachine: func(ip netip.Addr) bool { return ip == addr.Addr() },
		IsApp:     func(name string) bool { return name == "db" },
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), socket) })
	t.Cleanup(serving.Wait)
	return addr
}

func ask(t *testing.T, server netip.AddrPort, name string, kind uint16) string {
	client := dns.Client{Timeout: Patience}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, kind), server.String())
	Check(t, err)
	text := dns.RcodeToString[reply.Rcode]
	for _, record := range reply.Answer {
		text += " " + dns.Field(record, 1)
	}
	return text
}

func TestPrivateNamesAreAnsweredAndOthersForwarded(t *testing.T) {
	server := start(t, startResolver(t))
	db := "NOERROR " + machine.PrivateAddress("db").String()
	Equal(t, "an app under .internal", ask(t, server, "db.internal.", dns.TypeA), db)
	Equal(t, "an app under .flycast", ask(t, server, "DB.Flycast.", dns.TypeA), db)
	Equal(t, "an app's IPv6 address", ask(t, server, "db.internal.", dns.TypeAAAA), "NOERROR")
	Equal(t, "no app, under .flycast", ask(t, server, "other.flycast.", dns.TypeA), "NXDOMAIN")
	Equal(t, "no app, under .internal", ask(t, server, "other.internal.", dns.TypeA), "NOERROR from the resolver")
	Equal(t, "a public name", ask(t, server, "example.test.", dns.TypeTXT), "NOERROR from the resolver")
}

func TestAResolverThatIsDownIsSkipped(t *testing.T) {
	closed, down := listen(t)
	Check(t, closed.Close())
	Equal(t, "with a second resolver", ask(t, start(t, down, startResolver(t)), "example.test.", dns.TypeA), "NOERROR from the resolver")
	Equal(t, "with no other", ask(t, start(t, down), "example.test.", dns.TypeA), "SERVFAIL")
}

func TestOnlyMachinesGetAnAnswer(t *testing.T) {
	server := start(t)
	stranger := dns.Client{Timeout: 200 * time.Millisecond, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2)}}}
	reply, _, err := stranger.Exchange(new(dns.Msg).SetQuestion("db.internal.", dns.TypeA), server.String())
	if !os.IsTimeout(err) {
		t.Errorf("an address that is no machine's got %v and %v, want a timeout", reply, err)
	}
}

func TestASignedQueryIsForwardedByteForByte(t *testing.T) {
	resolver, addr := listen(t)
	query := new(dns.Msg).SetQuestion("example.test.", dns.TypeSOA)
	query.SetTsig("key.", dns.HmacSHA256, 300, 1)
	signed, _, err := dns.TsigGenerate(query, "c2VjcmV0", "", false)
	Check(t, err)
	client, err := net.Dial("udp", start(t, addr).String())
	Check(t, err)
	defer client.Close()
	_, err = client.Write(signed)
	Check(t, err)

	received := make([]byte, 512)
	Check(t, resolver.SetReadDeadline(time.Now().Add(Patience)))
	n, err := resolver.Read(received)
	Check(t, err)
	Same(t, "what the resolver got", received[:n], signed)
}
