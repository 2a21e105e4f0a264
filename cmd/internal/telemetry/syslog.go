package telemetry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"rouse/hostd"
	"rouse/internal/base/plaintext"
	"rouse/internal/base/tasks"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

const (
	// syslogElement names the structured data. 32473 is the enterprise number that RFC 5612 reserves
	// for examples, since Rouse has none of its own.
	syslogElement = "rouse@32473"
	maxSyslogApp  = 48
	// UDP has no flow control, so datagrams go in bursts that a receiver's default buffer holds.
	burstDatagrams = 16
	burstBytes     = 32 << 10
	burstPause     = 2 * time.Millisecond
	// closedWait is long enough for a read to return an error that has already arrived.
	closedWait = 2 * time.Millisecond
	// handshakeWait is for a receiver to refuse the client's certificate, which in TLS 1.3 follows the handshake.
	handshakeWait = 250 * time.Millisecond
)

// syslogSink is a hostd.LogSink for RFC 5424: one datagram for each line, or on a stream, each line
// after its length (RFC 5425 and 6587). Syslog has no acknowledgements, so a line counts as shipped
// once it has been written to a connection that still stands.
type syslogSink struct {
	receiver *receiver
	self     cluster.Node
	conn     net.Conn // nil until the first Send, and after a failure
}

// Send implements hostd.LogSink.
func (s *syslogSink) Send(ctx context.Context, lines []hostd.ShippedLine) (rejected int, err error) {
	if s.conn != nil && checkOpen(s.conn, closedWait) != nil {
		s.close() // the first write after the receiver's close would succeed, and be lost
	}
	if s.conn == nil {
		err = s.dial(ctx)
	}
	if err == nil {
		err = s.write(ctx, lines)
	}
	if err != nil {
		s.close()
		return 0, fmt.Errorf("send to %s: %w", s.receiver.url.Host, err)
	}
	return 0, nil
}

func (s *syslogSink) dial(ctx context.Context) (err error) {
	address := s.receiver.url.Host
	switch s.receiver.url.Scheme {
	case syslogUDP:
		s.conn, err = new(net.Dialer).DialContext(ctx, "udp", address)
	case syslogTCP:
		s.conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	default:
		s.conn, err = (&tls.Dialer{Config: s.receiver.tls}).DialContext(ctx, "tcp", address)
		if err == nil {
			err = checkOpen(s.conn, handshakeWait)
		}
	}
	return err
}

// checkOpen returns the error of a connection that the receiver has closed or refused. A receiver sends nothing else.
func checkOpen(conn net.Conn, wait time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 512))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

func (s *syslogSink) write(ctx context.Context, lines []hostd.ShippedLine) (err error) {
	conn := s.conn
	stop := context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })
	defer stop()
	if s.receiver.url.Scheme == syslogUDP {
		err = s.writeDatagrams(ctx, lines)
	} else {
		err = s.writeFrames(lines)
	}
	if err != nil {
		return err
	}
	return checkOpen(conn, closedWait)
}

func (s *syslogSink) writeFrames(lines []hostd.ShippedLine) error {
	var frames []byte
	for _, line := range lines {
		text := s.format(line)
		frames = strconv.AppendInt(frames, int64(len(text)), 10)
		frames = append(frames, ' ')
		frames = append(frames, text...)
	}
	_, err := s.conn.Write(frames)
	return err
}

func (s *syslogSink) writeDatagrams(ctx context.Context, lines []hostd.ShippedLine) error {
	var datagrams, bytes int
	for _, line := range lines {
		n, err := s.conn.Write(s.format(line))
		if err != nil {
			return err
		}
		datagrams++
		bytes += n
		if datagrams >= burstDatagrams || bytes >= burstBytes {
			tasks.Pause(ctx, burstPause)
			datagrams = 0
			bytes = 0
		}
	}
	return nil
}

// format needs no escaping: names are DNS labels, and the line's text comes last.
func (s *syslogSink) format(line hostd.ShippedLine) []byte {
	const layout = "2006-01-02T15:04:05.000000Z"
	return fmt.Appendf(nil, `<%d>1 %s %s %s %s %s [%s app="%s" machine="%s" region="%s" host="%s" stream="%s"] %s`,
		priorityOf(line.Stream), line.Time.UTC().Format(layout), s.self.Name, plaintext.Cut([]byte(line.App), maxSyslogApp), line.Machine, line.Stream,
		syslogElement, line.App, line.Machine, s.self.Region, s.self.Name, line.Stream, line.Text)
}

func priorityOf(stream string) int {
	const facilityUser, severityError, severityNotice, severityInfo = 1 << 3, 3, 5, 6
	switch stream {
	case "stderr":
		return facilityUser | severityError
	case machine.StreamRouse:
		return facilityUser | severityNotice
	}
	return facilityUser | severityInfo
}

func (s *syslogSink) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}
