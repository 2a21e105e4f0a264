package http2

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"rouse/proxy/internal/message"
)

const (
	// maxHeaderListSize is the limits on a head as HTTP/2 counts them, with 32 bytes for each field.
	maxHeaderListSize = message.MaxHead + 32*message.MaxFields
	// maxCrumbs is how many cookies ("crumbs" in RFC 9113) may come as fields of their own. Together they count as one field.
	maxCrumbs = 3000
)

// The pseudo-header fields.
const (
	pseudoMethod = iota
	pseudoScheme
	pseudoAuthority
	pseudoPath
	pseudoProtocol
	pseudoStatus
)

var pseudoNames = [...]string{":method", ":scheme", ":authority", ":path", ":protocol", ":status"}

// decodedBlock collects a header block into a message, and the first fault in it.
type decodedBlock struct {
	into   *message.Message
	pseudo [len(pseudoNames)]string
	// has is a bit for each pseudo-header field that has come.
	has          uint8
	regular      bool
	size, crumbs int
	err          error
}

func (b *decodedBlock) add(f hpack.HeaderField) {
	if b.err != nil {
		return
	}
	b.size += len(f.Name) + len(f.Value) + len(": \r\n") // as in HTTP/1.1
	if f.Name == "cookie" && b.crumbs > 0 {
		b.size -= len("cookie: ")
	}
	switch {
	case b.size > message.MaxHead || len(b.into.Fields)-b.crumbs > message.MaxFields || b.crumbs > maxCrumbs:
		b.err = message.ErrHeadTooLarge
	case f.IsPseudo():
		b.addPseudo(f)
	default:
		b.addField(f)
	}
}

func (b *decodedBlock) addPseudo(f hpack.HeaderField) {
	i := slices.Index(pseudoNames[:], f.Name)
	if i < 0 || b.regular || b.has&(1<<i) != 0 {
		b.err = message.Malformed("a pseudo-header field is unknown, repeated or late")
		return
	}
	b.pseudo[i] = f.Value
	b.has |= 1 << i
}

// addField adds a field with its name capitalised as in HTTP/1.1, which some apps and clients depend on.
func (b *decodedBlock) addField(f hpack.HeaderField) {
	b.regular = true
	name := b.into.KeepString(f.Name)
	value := b.into.KeepString(f.Value)
	valid := message.IsToken(name) && message.IsText(value)
	wordBegins := true
	for i, c := range name {
		valid = valid && (c < 'A' || c > 'Z')
		if wordBegins && 'a' <= c && c <= 'z' {
			name[i] -= 'a' - 'A'
		}
		wordBegins = c == '-'
	}
	if !valid {
		b.err = message.Malformed("a header field has no valid name in lower case, or holds a control character")
		return
	}
	if f.Name == "cookie" {
		b.crumbs++
	}
	b.into.Fields = append(b.into.Fields, message.Field{Name: name, Value: message.Trim(value), Role: message.RoleOf(name)})
}

// decode returns a block that is valid until the next. allowed is a bit for each pseudo-header field that it may have.
func (c *hpackCodec) decode(block []byte, into *message.Message, allowed uint8) (*decodedBlock, error) {
	c.block = decodedBlock{into: into}
	_, err := c.decoder.Write(block)
	c.block.into = nil
	if err != nil || c.decoder.Close() != nil {
		return nil, http2.ConnectionError(http2.ErrCodeCompression)
	}
	if c.block.err == nil && c.block.has&^allowed != 0 {
		return nil, message.Malformed("a pseudo-header field is out of place")
	}
	return &c.block, c.block.err
}

func (c *hpackCodec) DecodeTrailers(block []byte, trailers *message.Message) error {
	_, err := c.decode(block, trailers, 0)
	return err
}

func (c *hpackCodec) DecodeRequest(block []byte, req *message.Request, ended bool) error {
	req.Add("Host", "")
	b, err := c.decode(block, &req.Message, 1<<pseudoStatus-1)
	if err != nil {
		return err
	}
	req.Method = req.KeepString(b.pseudo[pseudoMethod])
	req.Target = req.KeepString(b.pseudo[pseudoPath])
	req.Host = req.KeepString(b.pseudo[pseudoAuthority])
	if err := interpretRequestFields(req); err != nil {
		return err
	}
	if b.crumbs > 1 {
		joinCrumbs(&req.Message)
	}
	connect := string(req.Method) == http.MethodConnect
	switch protocol := b.pseudo[pseudoProtocol]; {
	case connect && !strings.EqualFold(protocol, "websocket"):
		return nil // the proxy refuses every other CONNECT
	case !message.IsToken(req.Method) || !message.IsTarget(req.Target) || b.pseudo[pseudoScheme] == "" || protocol != "" && !connect:
		return message.Malformed("its method, scheme or path is missing or not valid")
	case len(req.Host) == 0 || !message.IsHost(req.Host):
		return message.Malformed("its authority is missing or not valid")
	case connect:
		makeWebSocketUpgrade(req)
		return nil
	}
	return setRequestLength(req, ended)
}

// interpretRequestFields checks a request's fields, and leaves one Host, as the first field.
func interpretRequestFields(req *message.Request) error {
	kept := req.Fields[:1]
	for _, f := range req.Fields[1:] {
		switch {
		case isConnectionSpecific(f):
			return message.Malformed("it has a field that is for HTTP/1 connections alone")
		case f.Role != message.Host:
			kept = append(kept, f)
		case len(req.Host) == 0:
			req.Host = f.Value
		}
	}
	req.Fields = kept
	req.Fields[0].Value = req.Host
	return nil
}

func isConnectionSpecific(f message.Field) bool {
	switch f.Role {
	case message.Connection, message.TransferEncoding, message.Upgrade:
		return true
	case message.TE:
		return !message.Is(f.Value, "trailers")
	case message.HopByHop:
		return message.Is(f.Name, "keep-alive") || message.Is(f.Name, "proxy-connection")
	default:
		return false
	}
}

// joinCrumbs makes one Cookie field of several, in the place of the first.
func joinCrumbs(m *message.Message) {
	var room [1024]byte
	joined := room[:0]
	first := -1
	kept := m.Fields[:0]
	for _, f := range m.Fields {
		switch {
		case string(f.Name) != "Cookie":
			kept = append(kept, f)
		case first < 0:
			first = len(kept)
			kept = append(kept, f)
			joined = append(joined, f.Value...)
		default:
			joined = append(append(joined, "; "...), f.Value...)
		}
	}
	kept[first].Value = m.Keep(message.Trim(joined))
	m.Fields = kept
}

// makeWebSocketUpgrade turns the CONNECT of RFC 8441 into the request that apps know.
func makeWebSocketUpgrade(req *message.Request) {
	var key [16]byte
	rand.Read(key[:])
	req.Method = req.KeepString(http.MethodGet)
	req.Upgrade = true
	req.Fields = slices.DeleteFunc(req.Fields, func(f message.Field) bool {
		return f.Role == message.ContentLength || message.Is(f.Name, "sec-websocket-key")
	})
	req.Add("Upgrade", "websocket")
	req.Add("Sec-WebSocket-Key", base64.StdEncoding.EncodeToString(key[:]))
}

func setRequestLength(req *message.Request, ended bool) error {
	declared, err := setLength(&req.Message, ended)
	if err != nil {
		return err
	}
	if ended && req.Length > 0 {
		return message.Malformed("its body is shorter than its Content-Length")
	}
	method := string(req.Method)
	if ended && !declared && (method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch) {
		req.Add("Content-Length", "0") // without it, many servers of HTTP/1.1 refuse these
	}
	if !ended && req.Value("trailer") != nil {
		allowTrailers(&req.Message)
	}
	return nil
}

// setLength reports whether the message has a Content-Length.
func setLength(m *message.Message, ended bool) (declared bool, err error) {
	if !ended {
		m.Length = message.Unsized
	}
	for _, f := range m.Fields {
		if f.Role != message.ContentLength {
			continue
		}
		m.Length = message.Decimal(f.Value)
		if declared || m.Length < 0 {
			return false, message.Malformed("its Content-Length is repeated or not valid")
		}
		declared = true
	}
	return declared, nil
}

// allowTrailers gives up a message's Length, since HTTP/1.1 has no trailers after a sized body.
// Its Content-Length goes on only in HTTP/2.
func allowTrailers(m *message.Message) { m.Length = message.Unsized }

func (c *hpackCodec) DecodeResponse(block []byte, resp *message.Response, ended bool) error {
	b, err := c.decode(block, &resp.Message, 1<<pseudoStatus)
	if err != nil {
		return err
	}
	status := message.Decimal([]byte(b.pseudo[pseudoStatus]))
	if status < 100 || status > 999 || status == http.StatusSwitchingProtocols {
		return message.Malformed("its status is missing or not valid")
	}
	resp.SetStatus(int(status))
	resp.Close = true // an app that has ended its response cannot be relied on to read further
	resp.Fields = slices.DeleteFunc(resp.Fields, isConnectionSpecific)
	if _, err := setLength(&resp.Message, ended || resp.Interim()); err != nil {
		return err
	}
	// gRPC does not announce its trailers.
	if !ended && resp.Length >= 0 && !resp.Bodiless() &&
		(resp.Value("trailer") != nil || bytes.HasPrefix(resp.Value("content-type"), []byte("application/grpc"))) {
		allowTrailers(&resp.Message)
	}
	return nil
}
