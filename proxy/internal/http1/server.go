package http1

import (
	"time"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// lingerTime is how long a client that is still sending gets to read its answer.
const lingerTime = 2 * time.Second

// Server is the proxy's side of a client's connection. It reads one request at a time, and is
// that request's message.ResponseWriter.
type Server struct {
	bodyWriter
	// closing reports whether clients are to connect afresh.
	closing func() bool
	req     request
	body    body
	// keepAlive is set while another request may follow, and badHead if the head was not read whole.
	keepAlive, badHead bool
}

// NewServer returns a Server for conn, whose waits the caller bounds.
func NewServer(conn *socket.Conn, closing func() bool) *Server {
	return &Server{bodyWriter: bodyWriter{conn: conn}, closing: closing}
}

// AwaitRequest waits up to limit until the first byte of a request is buffered. It skips
// the empty lines that some clients send after a body, which gain them no time.
func AwaitRequest(c *socket.Conn, limit time.Duration) error {
	c.SetReadLimit(limit)
	defer c.ClearReadLimit()
	for {
		switch buffered := c.Buffered(); {
		case len(buffered) == 0:
			if err := c.Fill(); err != nil {
				return err
			}
		case buffered[0] == '\r' || buffered[0] == '\n':
			c.Discard(1)
		default:
			return nil
		}
	}
}

// ReadRequest follows AwaitRequest, and reads a head within timeout. It returns a request
// even with an error, which can still be answered. The request is valid until Next.
func (s *Server) ReadRequest(timeout time.Duration) (*message.Request, error) {
	err := s.readHead(timeout)
	s.badHead = err != nil
	s.keepAlive = err == nil && !s.req.close
	if err == nil {
		s.body.attach(s.conn, &s.req.Message)
	}
	return &s.req.Request, err
}

func (s *Server) readHead(timeout time.Duration) error {
	if !message.IsToken(s.conn.Buffered()[:1]) { // such as TLS, which would never reach an empty line
		return message.Malformed("it is not plain HTTP")
	}
	s.conn.SetReadLimit(timeout)
	defer s.conn.ClearReadLimit()
	text, err := readHead(s.conn, &s.req.Message)
	if err != nil {
		return err
	}
	return s.req.interpret(text)
}

// Next follows each response, and reports whether another request may come. If none may,
// it ends the connection in a way that lets the client read the response.
func (s *Server) Next() bool {
	unread := s.badHead || s.body.unfinished.Load()
	if s.keepAlive && !unread {
		s.conn.Trim()
		s.req.Reset()
		s.req.http10 = false
		s.req.close = false
		return true
	}
	if unread || len(s.conn.Buffered()) > 0 {
		s.conn.Linger(lingerTime)
	} else if s.conn.Secure() {
		s.conn.CloseWrite()
	}
	return false
}

// Refuse answers a connection whose request will not be read, and ends it.
func (s *Server) Refuse(resp *message.Response) {
	s.badHead = true
	_ = s.WriteResponse(resp) // the connection ends either way
	s.Next()
}

// WriteInterim implements message.ResponseWriter.
func (s *Server) WriteInterim(resp *message.Response) error {
	if s.req.http10 {
		return nil
	}
	s.queueHead(resp)
	s.conn.QueueString("\r\n")
	return s.conn.Flush()
}

// WriteResponse implements message.ResponseWriter.
func (s *Server) WriteResponse(resp *message.Response) error {
	framed := s.queueHead(resp)
	endsByClose := resp.Length == message.Unsized && s.req.http10
	if !framed && !endsByClose && !resp.Bodiless() && !s.req.IsHead() {
		s.conn.QueueString("Content-Length: ")
		s.conn.QueueInt(resp.Length, 10)
		s.conn.QueueString("\r\n")
	}
	if endsByClose || resp.Close && s.body.unfinished.Load() || s.closing() {
		s.keepAlive = false
	}
	if !s.keepAlive {
		s.conn.QueueString("Connection: close\r\n")
	} else if s.req.http10 {
		s.conn.QueueString("Connection: keep-alive\r\n")
	}
	s.conn.QueueString("\r\n")
	if resp.Body != nil {
		return nil
	}
	if err := s.queueInline(&resp.Message); err != nil {
		return err
	}
	return s.conn.Flush()
}

// Upgrade implements message.ResponseWriter.
func (s *Server) Upgrade(resp *message.Response) (message.Tunnel, error) {
	s.keepAlive = false
	s.queueHead(resp)
	s.conn.QueueString("\r\n")
	return NewTunnel(s.conn), nil
}

// Abort implements message.ResponseWriter.
func (s *Server) Abort() {
	s.keepAlive = false
	if s.req.http10 {
		s.conn.Abort() // to this client, a plain close can be the end of a body
	}
}

// queueHead queues the status line and the fields, and reports whether those frame the body.
func (s *Server) queueHead(resp *message.Response) (framed bool) {
	s.conn.QueueString("HTTP/1.1 ")
	s.conn.QueueInt(int64(resp.Status), 10)
	s.conn.QueueString(" ")
	s.conn.Queue(resp.Reason)
	s.conn.QueueString("\r\n")
	return s.queueFields(&resp.Message, !s.req.http10)
}
