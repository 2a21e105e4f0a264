package peer

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/model/cluster"
)

// A heartbeat is a datagram to a host's request port, which the host sends back. It holds a
// version byte, a nonce, and a proof of the key that covers the host's name and the
// direction. UDP is used because a lost datagram does not delay the next, as it would in TCP.
const (
	beatVersion = 1
	beatSize    = 1 + nonceSize + 16

	// BeatInterval is the time between two heartbeats.
	BeatInterval = 25 * time.Millisecond
	probeBeats   = 5
)

type beatSigner struct {
	keys [][]byte
	host string
}

func (k *Key) beatSigner(host string) beatSigner { return beatSigner{k.Derive("heartbeats"), host} }

func (s beatSigner) sign(direction string, nonce []byte) []byte {
	return s.signWith(s.keys[0], direction, nonce)
}

func (s beatSigner) signWith(key []byte, direction string, nonce []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(direction + s.host))
	mac.Write(nonce)
	return mac.Sum(append([]byte{beatVersion}, nonce...))[:beatSize]
}

func (s beatSigner) check(direction string, beat []byte) (nonce []byte, ok bool) {
	if len(beat) != beatSize {
		return nil, false
	}
	nonce = beat[1 : 1+nonceSize]
	return nonce, slices.ContainsFunc(s.keys, func(key []byte) bool { return hmac.Equal(beat, s.signWith(key, direction, nonce)) })
}

// AnswerHeartbeats answers heartbeats until the socket is closed. It touches nothing
// else of the node, so a slow app or a slow disk never looks like a dead host.
func (k *Key) AnswerHeartbeats(socket *net.UDPConn, host string) {
	signer := k.beatSigner(host)
	buffer := make([]byte, 2*beatSize)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if nonce, ok := signer.check("?", buffer[:n]); ok {
			_, _ = socket.WriteToUDPAddrPort(signer.sign("!", nonce), from)
		}
	}
}

// Heartbeat sends heartbeats to one host.
type Heartbeat struct {
	answered chan struct{} // holds a token once any heartbeat has been answered
	socket   *net.UDPConn
	signer   beatSigner
	nonce    [nonceSize]byte
	missed   atomic.Int64
	reading  sync.WaitGroup
}

// NewHeartbeat returns a Heartbeat, which the caller closes.
func (k *Key) NewHeartbeat(bind netip.AddrPort, to Target) (*Heartbeat, error) {
	var from *net.UDPAddr
	if bind.IsValid() && !bind.Addr().IsUnspecified() {
		from = net.UDPAddrFromAddrPort(netip.AddrPortFrom(bind.Addr(), 0))
	}
	socket, err := net.DialUDP("udp", from, net.UDPAddrFromAddrPort(RequestPort.Of(to.Addr)))
	if err != nil {
		return nil, err
	}
	p := &Heartbeat{answered: make(chan struct{}, 1), socket: socket, signer: k.beatSigner(to.Name)}
	rand.Read(p.nonce[:])
	p.reading.Go(p.read)
	return p, nil
}

func (p *Heartbeat) read() {
	for buffer := make([]byte, 2*beatSize); ; {
		n, err := p.socket.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if nonce, ok := p.signer.check("!", buffer[:n]); ok && hmac.Equal(nonce, p.nonce[:]) {
			p.missed.Store(0)
			select {
			case p.answered <- struct{}{}:
			default:
			}
		}
	}
}

// Beat sends a heartbeat, and returns how many earlier ones are unanswered. Counting
// heartbeats, and not time, keeps a sender that was itself stalled from blaming the host.
func (p *Heartbeat) Beat() (missed int) {
	missed = int(p.missed.Add(1)) - 1
	_, _ = p.socket.Write(p.signer.sign("?", p.nonce[:])) // a failure is a missed beat
	return missed
}

// Missed returns how many heartbeats have been sent since the last answer.
func (p *Heartbeat) Missed() int { return int(p.missed.Load()) }

// Heard reports whether any heartbeat has been answered. Until then a missed heartbeat
// means nothing, since a firewall may drop them all.
func (p *Heartbeat) Heard() bool { return len(p.answered) > 0 }

// Forget clears the record of missed and answered heartbeats.
func (p *Heartbeat) Forget() {
	p.missed.Store(0)
	select {
	case <-p.answered:
	default:
	}
}

// Close releases the socket.
func (p *Heartbeat) Close() {
	_ = p.socket.Close()
	p.reading.Wait()
}

// BeatsIn returns how many heartbeats are on their way during a round trip, with
// a margin for its variation.
func BeatsIn(roundTrip time.Duration) int {
	return int(min(roundTrip, time.Second) * 3 / 2 / BeatInterval)
}

// Probe tries to reach a host now, by heartbeats and by a link at once. Either is enough,
// unless the host is leaving: such a host answers heartbeats while it finishes its requests,
// but takes no new ones. Probe returns NotTried if the fault may be this node's own.
func (k *Key) Probe(ctx context.Context, bind netip.AddrPort, to Target, roundTrip time.Duration, leaving bool) cluster.Reachability {
	heartbeat, err := k.NewHeartbeat(bind, to)
	if err != nil && OutOfSockets(err) {
		return cluster.NotTried
	}
	if err != nil {
		return cluster.TimedOut // there is no route
	}
	defer heartbeat.Close()
	var dialing sync.WaitGroup
	defer dialing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialed := make(chan error, 1)
	dialing.Go(func() {
		conn, err := k.DialLink(ctx, bind, to, SerialLink)
		dialed <- err
		if err == nil {
			conn.Close()
		}
	})
	ticker := time.NewTicker(BeatInterval)
	defer ticker.Stop()
	answered := heartbeat.answered
	if leaving {
		answered = nil
	}
	for beats := 1; ; {
		heartbeat.Beat()
		select {
		case <-answered:
			return cluster.Reached
		case err := <-dialed:
			if reach := ReachOf(err); reach != cluster.TimedOut {
				return reach
			}
		case <-ticker.C:
			beats++
			if beats > probeBeats+BeatsIn(roundTrip) {
				return cluster.TimedOut
			}
		case <-ctx.Done():
			return cluster.NotTried
		}
	}
}
