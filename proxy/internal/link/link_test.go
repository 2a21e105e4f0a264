package link

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
	"rouse/proxy/internal/message"
	"rouse/wakeup"
)

// Both releases read and write exactly this.
func TestTheHopKeepsItsFormat(t *testing.T) {
	const text = "app 0 5 7 11 15 5432 placed only not"
	now := time.Now()
	hop := Hop{App: []byte("app"), Ingress: machine.Ingress{Port: 5432, Raw: true}, KeepsBody: true, From: "placed", Ticket: wakeup.Ticket{
		Arrived: now.Add(-5), Budget: 7, Until: now.Add(11), Again: true, Failover: true, Want: wakeup.Want{Only: "only", Not: "not"},
	}}
	Equal(t, "the field", string(hop.Field(nil, now).Value), text)
	parsed, ok := ParseHop([]byte(text+" later"), now)
	Equal(t, "what is read", fmt.Sprint(parsed, ok), fmt.Sprint(hop, true))
}

func FuzzHop(f *testing.F) {
	f.Add([]byte("app 0 1 2 3 9 5432 placed only not later"))
	f.Add([]byte("code=app_busy&standing=31&retry=1s"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if h, ok := ParseHop(text, time.Now()); ok && bytes.ContainsRune([]byte(string(h.App)+h.From+h.Ticket.Want.Only+h.Ticket.Want.Not), ' ') {
			t.Fatalf("%q gave %+v", text, h)
		}
		if value := Refuse(ParseRefusal(append([]byte(refusedPrefix), text...))).Value(HopField); !message.IsText(value) {
			t.Fatalf("%q gave %q", text, value)
		}
	})
}

const (
	firstRequest  = "\x02\x00\x00\x04PUT\x03/%\x02h\x04oDd\x01"
	secondRequest = "\x02\x00\x00\x00\x03/b\x00\x00\x00"
	someResponse  = "\x04\x03\xab\x02\x05Fine\x02a\x02b"
	someTrailers  = "\x01\x01\x00\x02a\x02b"
)

func TestHeadsKeepTheirFormatOnTheLink(t *testing.T) {
	edge := &codec{}
	req := message.Request{Method: []byte("PUT"), Target: []byte("/%"), Host: []byte("h"), Upgrade: true}
	req.Length = message.Unsized
	req.Add("oDd", "")
	resp := message.Response{Status: 299, Reason: []byte("Fine"), Close: true}
	resp.Length = 2
	resp.Add("a", "b")
	Equal(t, "the request", string(edge.AppendRequest(nil, &req)), firstRequest)
	Equal(t, "the trailers", string(edge.AppendTrailers(nil, resp.Fields)), someTrailers)
	Equal(t, "the same trailers again", string(edge.AppendTrailers(nil, resp.Fields)), someTrailers)
	req.Target = []byte("/b")
	Equal(t, "the next request", string(edge.AppendRequest(nil, &req)), secondRequest)
	Equal(t, "the response", string((&codec{}).AppendResponse(nil, &resp)), someResponse)

	// The head of a stream that is gone is skipped as trailers, and the next still refers to it.
	host := &codec{}
	got := message.Request{}
	ErrorContains(t, host.DecodeTrailers([]byte(firstRequest), &message.Message{}), "not valid")
	Check(t, host.DecodeRequest([]byte(secondRequest), &got, false))
	Equal(t, "what is decoded", describeRequest(&got), describeRequest(&req))
}

// Whatever is decoded is fit for lines of HTTP/1.1, and comes out the same when it is encoded again.
func FuzzCodec(f *testing.F) {
	f.Add([]byte(firstRequest), []byte(secondRequest))
	f.Add([]byte(someResponse), []byte(someTrailers))
	f.Add([]byte(someResponse), []byte("\x00\x03\xab\x02\x00\x00\x03\r\n"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var requests, responses, sender, receiver codec
		check := func(got, want string) {
			Equal(t, "the head", got, want)
			Equal(t, "a line break", strings.ContainsAny(got, "\r\n"), false)
		}
		for _, block := range [][]byte{first, second} {
			var req, reqAgain message.Request
			if requests.DecodeRequest(block, &req, false) == nil {
				Check(t, receiver.DecodeRequest(sender.AppendRequest(nil, &req), &reqAgain, false))
				check(describeRequest(&reqAgain), describeRequest(&req))
			}
			var resp, respAgain message.Response
			if responses.DecodeResponse(block, &resp, false) == nil {
				Check(t, receiver.DecodeResponse(sender.AppendResponse(nil, &resp), &respAgain, false))
				check(describeResponse(&respAgain), describeResponse(&resp))
			}
		}
	})
}

func describeRequest(r *message.Request) string {
	return fmt.Sprintf("%s %s %s %v %d %s", r.Method, r.Target, r.Host, r.Upgrade, r.Length, lines(r.Fields))
}

func describeResponse(r *message.Response) string {
	return fmt.Sprintf("%d %s %v %d %s", r.Status, r.Reason, r.Close, r.Length, lines(r.Fields))
}

func lines(fields []message.Field) (text []byte) {
	for _, f := range fields {
		text = fmt.Appendf(text, "%s: %s|", f.Name, f.Value)
	}
	return text
}
