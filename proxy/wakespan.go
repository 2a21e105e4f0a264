package proxy

import (
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"time"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
	"rouse/wakeup"
)

// maxTraceState is how much of tracestate the W3C asks everyone to pass on.
const maxTraceState = 512

// WakeSpan is one request's wait for a machine to wake, as the machine's host saw it.
type WakeSpan struct {
	// TraceID, ParentID and TraceState are from the request's traceparent and tracestate. They are
	// zero if it had no valid traceparent.
	TraceID    [16]byte
	ParentID   [8]byte
	TraceState string
	// Start is when the request reached its edge, and End when a machine took it or the gate gave up.
	Start, End time.Time
	App        string
	// Machine and From, which is stopped, suspended or placed, are set if the wake succeeded. Otherwise Error is a refusal's code.
	Machine, From, Error string
}

// failedWakeCodes are the refusals that a wake leads to, if it fails or is too slow.
var failedWakeCodes = []wakeup.Code{wakeup.CodeAppCrashed, wakeup.CodeAppNotReady, wakeup.CodeWakeFailed, wakeup.CodeWakeTimeout}

// reportWake is called as a request that has waited goes to its machine. Of the requests that have
// no traceparent, only the first after a wake gets a span, so a herd does not make a trace each.
func (x *exchange) reportWake() {
	if x.proxy.opts.OnWakeSpan != nil && x.waitedFor != wakeup.FromBusy {
		x.reportSpan(WakeSpan{Machine: x.endpoint.Machine, From: x.waitedFor}, x.trace != nil)
	}
}

// reportFailedWake is called with the outcome of a hold at a gate.
func (x *exchange) reportFailedWake(err error) {
	if x.proxy.opts.OnWakeSpan == nil {
		return
	}
	refusal, refused := errors.AsType[*wakeup.Refusal](err)
	if refused && slices.Contains(failedWakeCodes, refusal.Code) {
		x.reportSpan(WakeSpan{Error: string(refusal.Code)}, true)
	}
}

// reportSpan follows the caller's decision on sampling. mayBeRoot decides for a request that is in no trace.
func (x *exchange) reportSpan(span WakeSpan, mayBeRoot bool) {
	parent, hasParent := parseTraceParent(x.req.Fields)
	if x.wakeReported || hasParent && !parent.sampled || !hasParent && !mayBeRoot {
		return
	}
	x.wakeReported = span.Error == "" // after a refusal, another machine may yet wake
	if hasParent {
		span.TraceID = parent.trace
		span.ParentID = parent.span
		span.TraceState = traceState(x.req.Fields)
	}
	span.App = x.app.name
	span.End = time.Now()
	span.Start = span.End.Add(x.arrived.Sub(socket.Now()))
	x.proxy.opts.OnWakeSpan(span)
}

// traceParent is the field traceparent of W3C Trace Context.
type traceParent struct {
	trace   [16]byte
	span    [8]byte
	sampled bool
}

func (p traceParent) traceID() string { return hex.EncodeToString(p.trace[:]) }

// parseTraceParent reads VERSION-TRACE-SPAN-FLAGS. A version after 00 may add parts. A request
// that has the field twice has no valid one.
func parseTraceParent(fields []message.Field) (p traceParent, valid bool) {
	values := valuesOf(fields, "traceparent")
	if len(values) != 1 {
		return p, false
	}
	parts := strings.SplitN(values[0], "-", 5)
	if len(parts) < 4 || parts[0] == "ff" || parts[0] == "00" && len(parts) > 4 {
		return p, false
	}
	var version, flags [1]byte
	for i, into := range [][]byte{version[:], p.trace[:], p.span[:], flags[:]} {
		if len(parts[i]) != 2*len(into) || parts[i] != strings.ToLower(parts[i]) {
			return p, false
		}
		if _, err := hex.Decode(into, []byte(parts[i])); err != nil {
			return p, false
		}
	}
	p.sampled = flags[0]&1 != 0
	return p, p.trace != [16]byte{} && p.span != [8]byte{}
}

// traceState joins a request's tracestate fields, and leaves out the whole entries beyond maxTraceState.
func traceState(fields []message.Field) string {
	state := strings.Join(valuesOf(fields, "tracestate"), ",")
	if len(state) <= maxTraceState {
		return state
	}
	end := max(strings.LastIndexByte(state[:maxTraceState+1], ','), 0)
	return strings.Clone(state[:end])
}

func valuesOf(fields []message.Field, lowerName string) (values []string) {
	for _, field := range fields {
		if message.Is(field.Name, lowerName) {
			values = append(values, string(field.Value))
		}
	}
	return values
}
