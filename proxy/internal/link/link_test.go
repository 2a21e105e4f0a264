package link

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"rouse/internal/machine"
	. "rouse/internal/testenv"
	"rouse/proxy/internal/message"
	"rouse/wakeup"
)

// Both releases read and write exactly this.
func TestTheHopKeepsItsFormat(t *testing.T) {
	const text = "app 0 5 7 11 15 5432 placed only not"
	now := time.Now()
	hop := Hop{App: []byte("app"), Door: machine.Door{Port: 5432, Raw: true}, KeepsBody: true, From: "placed", Ticket: wakeup.Ticket{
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

func TestHeadsKeepTheirFormatOnTheLink(t *testing.T) {
	req := message.Request{Method: []byte("PUT"), Target: []byte("/%"), Host: []byte("h"), Upgrade: true}
	req.Length = message.Unsized
	req.Add("oDd", "")
	Equal(t, "the request", string(codec{}.AppendRequest(nil, &req)), "\x01\x00\x03PUT\x02/%\x01h\x03oDd\x00")
	resp := message.Response{Status: 299, Reason: []byte("Fine")}
	resp.Length = 2
	resp.Add("a", "b")
	Equal(t, "the response", string(codec{}.AppendResponse(nil, &resp)), "\x00\x03\xab\x02\x04Fine\x01a\x01b")
}

// Whatever is decoded is fit for lines of HTTP/1.1, and comes out the same when it is encoded again.
func FuzzCodec(f *testing.F) {
	f.Add([]byte("\x01\x00\x03PUT\x02/%\x01h\x03oDd\x00"))
	f.Add([]byte("\x00\x03\xab\x02\x04Fine\x01a\x01b"))
	f.Add([]byte("\x00\x03\xab\x02\x00\x01a\x02\r\n"))
	f.Fuzz(func(t *testing.T, block []byte) {
		var req, reqAgain message.Request
		if (codec{}).DecodeRequest(block, &req, false) == nil {
			Check(t, codec{}.DecodeRequest(codec{}.AppendRequest(nil, &req), &reqAgain, false))
			text := func(r *message.Request) string {
				return fmt.Sprintf("%s %s %s %v %d %s", r.Method, r.Target, r.Host, r.Upgrade, r.Length, lines(r.Fields))
			}
			Equal(t, "the request", text(&reqAgain), text(&req))
			Equal(t, "a line break", bytes.ContainsAny([]byte(text(&req)), "\r\n"), false)
		}
		var resp, respAgain message.Response
		if (codec{}).DecodeResponse(block, &resp, false) == nil {
			Check(t, codec{}.DecodeResponse(codec{}.AppendResponse(nil, &resp), &respAgain, false))
			text := func(r *message.Response) string {
				return fmt.Sprintf("%d %s %v %d %s", r.Status, r.Reason, r.Close, r.Length, lines(r.Fields))
			}
			Equal(t, "the response", text(&respAgain), text(&resp))
			Equal(t, "a line break", bytes.ContainsAny([]byte(text(&resp)), "\r\n"), false)
		}
	})
}

func lines(fields []message.Field) (text []byte) {
	for _, f := range fields {
		text = fmt.Appendf(text, "%s: %s|", f.Name, f.Value)
	}
	return text
}
