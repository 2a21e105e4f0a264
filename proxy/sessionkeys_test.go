package proxy

import (
	"crypto/tls"
	"io"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/peer"
)

func TestASessionResumesOnEveryEdgeOfItsClusterAndOnNoOther(t *testing.T) {
	certificate := SelfSign(t, time.Hour, "*.test")
	next := peer.NewKey()
	edgeWith := func(key *peer.Key) string {
		f := newLoneFixture(t, func(o *Options) { o.Key = key })
		listener := listenOnLoopback(t)
		f.proxy.SetDomain(domainOf("*.test", "", certificate))
		f.proxy.ServeTLS(listener, listener, ACME{Directory: "https://127.0.0.1:1/"})
		return listener.Addr().String()
	}
	first := edgeWith(clusterKey)
	second := edgeWith(clusterKey)
	rotating := edgeWith(next.Accepting(clusterKey))
	stranger := edgeWith(next)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for addr, want := range map[string]bool{second: true, rotating: true, stranger: false} {
			config := &tls.Config{ServerName: "none.test", RootCAs: certificate.Roots, MaxVersion: version, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
			resumes := func(addr string) bool {
				conn, err := tls.Dial("tcp", addr, config)
				Check(t, err)
				defer func() { _ = conn.Close() }()
				Check(t, conn.SetDeadline(time.Now().Add(Patience)))
				_, err = io.WriteString(conn, "GET / HTTP/1.0\r\nHost: none.test\r\n\r\n")
				Check(t, err)
				_, err = io.ReadAll(conn) // which takes the ticket in
				Check(t, err)
				return conn.ConnectionState().DidResume
			}
			Equal(t, "the first connection resumes", resumes(first), false)
			Equal(t, tls.VersionName(version)+" resumes", resumes(addr), want)
		}
	}
}

func TestATicketOpensFromTheDayBeforeItsOwnUntilAWeekAfter(t *testing.T) {
	configOn := func(day int) *tls.Config {
		config := &tls.Config{}
		(&sessionKeys{key: clusterKey}).refresh(config, time.Date(2030, 1, 10+day, 12, 0, 0, 0, time.UTC))
		return config
	}
	// A session of TLS 1.2 on a server, with a secret of one byte and no certificates.
	session, err := tls.ParseSessionState([]byte("\x03\x03\x01\xc0\x2b\x00\x00\x00\x00\x00\x00\x00\x00\x01s\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x1d"))
	Check(t, err)
	ticket, err := configOn(0).EncryptTicket(tls.ConnectionState{}, session)
	Check(t, err)
	for day, want := range map[int]bool{-2: false, -1: true, 0: true, 7: true, 8: false} {
		opened, err := configOn(day).DecryptTicket(ticket, tls.ConnectionState{})
		Check(t, err)
		if opens := opened != nil; opens != want {
			t.Errorf("on day %d the ticket opens: %v, want %v", day, opens, want)
		}
	}
}
