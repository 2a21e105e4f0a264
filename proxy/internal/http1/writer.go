package http1

import (
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// bodyWriter frames one message's body.
type bodyWriter struct {
	conn    *socket.Conn
	chunked bool
}

// queueFields queues a message's fields, and makes those that frame its body agree with its
// Length. With canChunk unset, a body of no known size is left for a close to end.
func (w *bodyWriter) queueFields(m *message.Message, canChunk bool) (framed bool) {
	w.chunked = m.Length == message.Unsized && canChunk
	for i := range m.Fields {
		f := &m.Fields[i]
		if f.Role == message.ContentLength && m.Length == message.Unsized || f.Role == message.TransferEncoding && !canChunk {
			continue
		}
		framed = framed || f.Role == message.ContentLength || f.Role == message.TransferEncoding
		w.conn.QueueLine(f.Name, f.Value)
	}
	if w.chunked && !framed {
		w.conn.QueueString("Transfer-Encoding: chunked\r\n")
	}
	return framed || w.chunked
}

// queueInline queues a body that has come with its head.
func (w *bodyWriter) queueInline(m *message.Message) error {
	if len(m.Inline) > 0 {
		if err := w.Write(m.Inline); err != nil {
			return err
		}
	}
	w.queueEnd(m.Trailers)
	return nil
}

func (w *bodyWriter) Write(piece []byte) error {
	if !w.chunked {
		return w.conn.Write(piece)
	}
	const framing = 32
	if err := w.conn.Reserve(len(piece) + framing); err != nil {
		return err
	}
	w.conn.QueueInt(int64(len(piece)), 16)
	w.conn.QueueString("\r\n")
	w.conn.Queue(piece)
	w.conn.QueueString("\r\n")
	return nil
}

func (w *bodyWriter) Flush() error { return w.conn.Flush() }

func (w *bodyWriter) End(trailers []message.Field) error {
	w.queueEnd(trailers)
	return w.conn.Flush()
}

func (w *bodyWriter) queueEnd(trailers []message.Field) {
	if !w.chunked {
		return
	}
	w.conn.QueueString("0\r\n")
	for _, f := range trailers {
		w.conn.QueueLine(f.Name, f.Value)
	}
	w.conn.QueueString("\r\n")
}
