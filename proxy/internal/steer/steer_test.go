package steer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/message"
)

func places(c *Preference) string {
	var all []string
	for _, s := range c.Steers() {
		all = append(all, strings.Join(s.Regions, "+")+map[bool]string{true: "=" + s.Only}[s.Only != ""]+map[bool]string{true: "!" + s.Not}[s.Not != ""]+map[bool]string{true: "?"}[s.Preferred])
	}
	return strings.Join(all, " > ")
}

func TestARequestsOwnSteering(t *testing.T) {
	for text, want := range map[string]string{
		"Fly-Prefer-Region: syd, IAD":                             "syd? > iad? > ",
		"fly-force-region: syd,sa":                                "syd? > bog+eze+gig+gru+scl+sa",
		"Fly-Force-Region: syd,any,iad":                           "syd? > ",
		"Fly-Force-Region: syd\nFly-Prefer-Region: iad":           "syd",
		"Fly-Prefer-Instance-Id: abc\nFly-Force-Region: syd":      "=abc? > syd",
		"Fly-Force-Instance-Id: abc\nFly-Prefer-Instance-Id: def": "=abc",
		"Fly-Force-Instance-Id: a b":                              `Fly-Force-Instance-Id: "a b" is not a machine's id`,
		"Fly-Prefer-Region: syd,,iad":                             `Fly-Prefer-Region: "" is not a region`,
		"Fly-Prefer-Region: \nFly-Preferred-Colour: red":          "none",
	} {
		var fields []message.Field
		for line := range strings.SplitSeq(text, "\n") {
			name, value, _ := strings.Cut(line, ": ")
			fields = append(fields, message.Field{Name: []byte(name), Value: []byte(value)})
		}
		got := "none"
		if preference, err := FromFields(fields); err != nil {
			got = err.Error()
		} else if preference != nil {
			got = places(preference)
		}
		Equal(t, text, got, want)
	}
}

var replays = map[string]string{
	"region=syd":                            "syd, , 0s",
	`Region = "syd, any" ; elsewhere=true;`: "syd!me? > !me, , 0s",
	"app=db;instance=abc;timeout=800ms":     "=abc, db, 800ms",
	"prefer_instance=abc;future=1":          "=abc? > , , 0s",
	`state="x;y";elsewhere=false`:           ", , 0s",
	"":                                      "it has none of",
	"regoin=syd":                            "it has none of",
	"syd":                                   "KEY=VALUE",
	`region="syd`:                           "not closed",
	"region=syd;timeout=5":                  "timeout: write a time",
	"region=syd;fallback=self":              "fallback: use force_self",
	"app=../x":                              "is not an app's name",
}

func TestReplayOrders(t *testing.T) {
	for text, want := range replays {
		if r, err := ParseReplay(text, Source{"me", "ams"}); err != nil {
			ErrorContains(t, err, want)
		} else {
			Equal(t, text, fmt.Sprint(places(&r.Preference), ", ", r.App, ", ", r.Timeout), want)
		}
	}
}

// Whatever an app orders, the request has a bounded list of places, what travels to a host
// is single words, and the state reaches the target as it was given.
func FuzzReplay(f *testing.F) {
	for text := range replays {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseReplay(text, Source{"me", "ams"})
		if err != nil || strings.ContainsAny(text, "\r\n") { // no field's value has those
			return
		}
		steers := r.Steers()
		if len(steers) > maxRegions+2 || steers[len(steers)-1].Preferred || strings.ContainsAny(r.Instance+r.PreferInstance+r.App, " \t;\"") {
			t.Fatalf("%q gave %+v", text, steers)
		}
		again, err := ParseReplay(string(r.SourceField(time.Now()).Value), Source{})
		if err != nil || again.state != r.state || again.Instance != "me" {
			t.Fatalf("the state %q came back as %+v, %v", r.state, again, err)
		}
	})
}
