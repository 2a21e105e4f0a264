package proxy

import (
	"bytes"
	"cmp"
	"net/netip"
	"strings"
	"time"

	"rouse/internal/base/plaintext"
	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

// These bound the visitor's text in an Access.
const (
	maxAccessPath  = 1024
	maxAccessField = 256
)

// Access is one request, as its edge saw it. It has no query string, and of the request's header
// fields only Host, User-Agent and the trace's id.
type Access struct {
	Arrived  time.Time
	Duration time.Duration
	Client   netip.Addr
	// Caller is the app of a machine that has made the request.
	Caller string
	// Protocol is "http/1.1", "http/2" or "tcp". Port is the port that the request came to, as apps' configs number it.
	Protocol string
	Port     int
	Secure   bool
	// These are empty for a raw connection, and for a request whose head could not be read.
	Method, Host, Path, UserAgent, TraceID string

	// App is empty if the request had none. Node is the host whose machine or gate answered.
	App, Node string
	// Status is zero for a raw connection. Error is the code of the proxy's own error, if there was one.
	Status int
	Error  string
	// Bytes is the size of the response's body. What passes through a tunnel is not counted.
	Bytes int64
	// Wake is the part of Duration for which the request was held, and WakeFrom the reason, as in Server-Timing.
	Wake     time.Duration
	WakeFrom string
}

// beginAccess copies what the access log needs of the request, before the proxy changes its
// fields. headErr is the error from reading the request's head.
func (x *exchange) beginAccess(headErr error) {
	if x.proxy.opts.OnAccess == nil || x.from.isEdge {
		return
	}
	x.access = &Access{
		Client:   x.from.Remote.Addr(),
		Caller:   x.from.caller.App,
		Protocol: "http/" + x.from.Version,
		Port:     x.from.port,
		Secure:   x.from.Secure,
	}
	if x.ingress.Raw {
		x.access.Protocol = "tcp"
	} else if headErr == nil {
		x.describeRequest(x.access)
	}
}

func (x *exchange) describeRequest(a *Access) {
	req := x.req
	origin := x.from.Resolve(req.Fields)
	a.Client = origin.Client()
	a.Secure = origin.Secure
	a.Method = string(plaintext.Cut(req.Method, maxAccessField))
	withoutLogin := req.Host[bytes.LastIndexByte(req.Host, '@')+1:]
	a.Host = string(plaintext.Cut(withoutLogin, maxAccessField))
	a.Path = loggedPath(req.Target)
	a.UserAgent = string(plaintext.Cut(req.Value("user-agent"), maxAccessField))
	if parent, valid := parseTraceParent(req.Fields); valid {
		a.TraceID = parent.traceID()
	}
}

// loggedPath returns a target without its query or fragment, which may hold credentials. So may
// the target of a CONNECT, which is no path.
func loggedPath(target []byte) string {
	if !message.IsTarget(target) {
		return ""
	}
	if end := bytes.IndexAny(target, "?#"); end >= 0 {
		target = target[:end]
	}
	return string(plaintext.Cut(target, maxAccessPath))
}

// noteResponse is called as the final response begins.
func (x *exchange) noteResponse(resp *message.Response) {
	a := x.access
	if a == nil {
		return
	}
	a.Error = cmp.Or(a.Error, string(resp.Value("rouse-error")))
	a.Bytes = int64(len(resp.Inline))
	if x.host != nil {
		a.Node = x.host.Name
	} else if !resp.Local {
		a.Node = x.proxy.opts.Name
	}
	if !x.held && x.waitedFor == "" {
		return
	}
	if x.host != nil {
		a.Wake, a.WakeFrom = parseWakeTiming(resp.Fields)
	} else {
		a.Wake = x.waited
		a.WakeFrom = x.waitedFor
	}
	if a.Wake == 0 && (a.Error != "" || resp.Local) {
		x.noteUnservedWait()
	}
}

func (x *exchange) noteFailure(f *failure) {
	if x.access == nil {
		return
	}
	x.access.Error = f.code
	if x.status == 0 {
		x.noteUnservedWait()
	}
}

// noteUnservedWait records the wait of a request that no app has answered. Unless a machine here was
// sent the request, all of its time counts as the wait.
func (x *exchange) noteUnservedWait() {
	if x.held {
		x.access.Wake = cmp.Or(x.waited, socket.Now().Sub(x.arrived))
		x.access.WakeFrom = x.waitedFor
	}
}

// parseWakeTiming reads what addServerTiming has added on another host. That comes after any Server-Timing of the app's.
func parseWakeTiming(fields []message.Field) (waited time.Duration, from string) {
	var last string
	for _, field := range fields {
		if message.Is(field.Name, "server-timing") {
			last = string(field.Value)
		}
	}
	details, isWake := strings.CutPrefix(last, "wake;dur=")
	milliseconds, from, _ := strings.Cut(details, ";desc=")
	waited, err := time.ParseDuration(milliseconds + "ms")
	if !isWake || err != nil || len(from) > maxAccessField {
		return 0, ""
	}
	return waited, from
}

func (x *exchange) endAccess() {
	a := x.access
	if a == nil {
		return
	}
	x.access = nil
	a.Duration = socket.Now().Sub(x.arrived)
	a.Arrived = time.Now().Add(-a.Duration) // x.arrived does not follow changes to the clock
	a.Wake = min(a.Wake, a.Duration)
	if x.app != nil {
		a.App = x.app.name
	}
	a.Status = x.status
	if x.ingress.Raw { // its responses are never sent
		a.Status = 0
		a.Bytes = 0
	}
	x.proxy.opts.OnAccess(*a)
}

// bodyWriter returns where a response's streaming body goes.
func (x *exchange) bodyWriter() message.BodyWriter {
	if x.access == nil {
		return x.out
	}
	return countingWriter{x.out, &x.access.Bytes}
}

type countingWriter struct {
	message.BodyWriter
	count *int64
}

func (w countingWriter) Write(piece []byte) error {
	*w.count += int64(len(piece))
	return w.BodyWriter.Write(piece)
}
