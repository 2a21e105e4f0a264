package proxy

import (
	"bytes"
	"net/url"
	"strconv"
	"time"

	"rouse/internal/machine"
	"rouse/proxy/internal/wire"
	"rouse/wakeup"
)

// An edge sends a request to a host as HTTP/1.1, on a connection that began with
// proofs of the cluster key, and the two say the rest in Rouse-Hop fields. Both
// remove Rouse- fields from whatever visitors and apps send, so neither can pose
// as a node.
//
//	request    Rouse-Hop: APP NEED AGE BUDGET HOLD FLAGS PORT FROM ONLY NOT   (times in ns; the last three may be empty)
//	interim    Rouse-Hop: held                                    it is in the gate's line
//	interim    Rouse-Hop: admitted                                the edge's copy of the body can go
//	final      Rouse-Hop: refused code=…&standing=…               no app has seen it
//	final      Rouse-Source: MACHINE REGION                       beside an app's Fly-Replay
const (
	hopField    = "rouse-hop"
	hopHeld     = "held"
	hopAdmitted = "admitted"
	hopRefused  = "refused "
)

const (
	flagAgain = 1 << iota
	flagRecording
	flagFailover
	flagRaw
)

// hop is what an edge asks of a host's gate.
type hop struct {
	app    []byte
	ticket wakeup.Ticket
	door   machine.Door
	// recording is set if the edge keeps the body until it hears hopAdmitted.
	recording bool
	from      string
}

func queueHop(to *wire.Conn, app string, step *wakeup.Step, door machine.Door, recording bool) {
	now, ticket, flags := time.Now(), &step.Ticket, int64(0)
	if ticket.Again {
		flags |= flagAgain
	}
	if ticket.Failover {
		flags |= flagFailover
	}
	if door.Raw {
		flags |= flagRaw
	}
	if recording {
		flags |= flagRecording
	}
	to.QueueString("Rouse-Hop: ")
	to.QueueString(app)
	for _, n := range [...]int64{int64(ticket.Need), int64(now.Sub(ticket.Arrived)), int64(ticket.Budget), int64(ticket.Until.Sub(now)), flags, int64(door.Port)} {
		to.QueueString(" ")
		to.QueueInt(n)
	}
	for _, word := range [...]string{step.From, ticket.Want.Only, ticket.Want.Not} {
		to.QueueString(" ")
		to.QueueString(word)
	}
	to.QueueString("\r\n")
}

// parseHop ignores words that a later release may add at the end.
func parseHop(value []byte, arrived time.Time) (h hop, ok bool) {
	next := func() (word []byte) {
		word, value, _ = bytes.Cut(value, []byte{' '})
		return word
	}
	h.app = next()
	var numbers [6]int64
	for i := range numbers {
		var err error
		if numbers[i], err = strconv.ParseInt(string(next()), 10, 64); err != nil {
			return h, false
		}
	}
	need, age, budget, hold, flags := numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
	h.ticket = wakeup.Ticket{
		Arrived: arrived.Add(-time.Duration(age)), Budget: time.Duration(budget),
		Need: wakeup.Need(need), Until: arrived.Add(time.Duration(hold)),
		Again: flags&flagAgain != 0, Failover: flags&flagFailover != 0,
	}
	h.recording, h.from = flags&flagRecording != 0, string(next())
	h.door, h.ticket.Want = machine.Door{Port: int(numbers[5]), Raw: flags&flagRaw != 0}, wakeup.Want{Only: string(next()), Not: string(next())}
	return h, true
}

func interimHead(word string) string { return "HTTP/1.1 199 Hop\r\nRouse-Hop: " + word + "\r\n\r\n" }

// refusalHead lacks its last line. The clocks of two nodes may differ, so the
// time to retry goes as a wait.
func refusalHead(r *wakeup.Refusal) string {
	details := url.Values{"code": {string(r.Code)}, "message": {r.Message}, "standing": {strconv.Itoa(int(r.Standing))}}
	if r.Waking {
		details.Set("waking", "1")
	}
	if wait := time.Until(r.RetryAt); wait > 0 {
		details.Set("retry", wait.String())
	}
	return "HTTP/1.1 503 Refused\r\nContent-Length: 0\r\nRouse-Hop: " + hopRefused + details.Encode() + "\r\n"
}

func parseRefusal(text []byte) *wakeup.Refusal {
	details, _ := url.ParseQuery(string(text)) // it is a refusal, whatever else cannot be read
	standing, _ := strconv.ParseUint(details.Get("standing"), 10, 8)
	r := &wakeup.Refusal{Code: wakeup.Code(details.Get("code")), Message: details.Get("message"), Standing: wakeup.Standing(standing), Waking: details.Has("waking")}
	if wait, err := time.ParseDuration(details.Get("retry")); err == nil {
		r.RetryAt = time.Now().Add(wait)
	}
	return r
}
