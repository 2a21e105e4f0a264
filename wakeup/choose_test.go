package wakeup

import (
	"fmt"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

const ms = time.Millisecond

var (
	ams = &region{name: "ams"}
	iad = &region{name: "iad"}
	syd = &region{name: "syd"}

	distances = map[*region]time.Duration{ams: 1 * ms, iad: 80 * ms, syd: 250 * ms}
)

// host is a prospect that the test can tell by name. With no name, it is a placement.
func host(name string, in *region, standing Standing, wake time.Duration, changes ...func(*prospect)) prospect {
	p := prospect{region: in, distance: distances[in], roundTrip: distances[in], wake: wake, standing: standing}
	if name != "" {
		p.target = &target{peer: &Peer{Name: name}}
		p.standing = standing | waitable
	}
	for _, change := range changes {
		change(&p)
	}
	return p
}

func loaded(load float64) func(*prospect) { return func(p *prospect) { p.load = load } }
func underWay(p *prospect)                { p.underWay = true }
func doubted(p *prospect)                 { p.doubted = true }
func down(p *prospect)                    { p.down = true }

func (c choice) String() string {
	name := func(p *prospect) string {
		if p.target == nil {
			return "place in " + p.region.name
		}
		return p.target.peer.Name
	}
	if c.to == nil {
		return "nowhere"
	}
	text := name(c.to) + " for " + map[Need]string{NeedAny: "any", NeedWake: "wake", NeedRoom: "room", NeedSpare: "spare"}[c.need]
	if c.limit > 0 {
		text += fmt.Sprint(" within ", c.limit)
	}
	if c.nudge != nil {
		text += ", meanwhile " + name(c.nudge)
	}
	return text
}

func TestTheEdgesChoice(t *testing.T) {
	const running, patience = spare | room, 250 * ms
	for name, c := range map[string]struct {
		prospects []prospect
		budget    time.Duration
		want      string
	}{
		"the nearest region that runs": {[]prospect{host("far", syd, running, 0), host("near", iad, running, 0, loaded(0.9))}, 0, "near for room"},
		"the lighter host":             {[]prospect{host("a", ams, running, 0, loaded(0.5)), host("b", ams, running, 0, loaded(0.1))}, 0, "b for spare"},
		"no wake beside a spare one":   {[]prospect{host("a", ams, wakeable, 0), host("b", ams, running, 0)}, 0, "b for spare"},
		"no wake on hearsay":           {[]prospect{host("a", ams, wakeable, 0), host("b", ams, 0, 0, doubted)}, 0, "b for spare"},
		"above the soft limit":         {[]prospect{host("a", ams, room, 0), host("b", ams, wakeable, 0), host("c", iad, running, 0)}, 0, "a for room, meanwhile b"},
		"above it, with no sleeper":    {[]prospect{host("a", ams, room, 0), host("", ams, wakeable, 0)}, 0, "a for room, meanwhile place in ams"},
		"the quickest sleeper":         {[]prospect{host("a", ams, wakeable, 900*ms), host("b", ams, wakeable, 5*ms)}, 0, "b for wake"},
		"a boot under way":             {[]prospect{host("a", ams, wakeable, 5*ms), host("b", ams, wakeable, 200*ms, underWay)}, 0, "b for wake"},
		"a sleeper before a placement": {[]prospect{host("", ams, wakeable, ms), host("a", ams, wakeable, time.Second)}, 0, "a for wake"},
		"a near placement":             {[]prospect{host("a", iad, wakeable, ms), host("", ams, wakeable, time.Second)}, 0, "place in ams for wake"},
		"a wake within patience":       {[]prospect{host("a", ams, wakeable, 300*ms), host("b", iad, running, 0)}, 0, "a for wake within 329ms"},
		"a wake beyond patience":       {[]prospect{host("a", ams, wakeable, 340*ms), host("b", iad, running, 0)}, 0, "b for room, meanwhile a"},
		"a wake beyond the budget":     {[]prospect{host("a", ams, wakeable, 100*ms), host("b", iad, running, 0)}, 150 * ms, "b for room, meanwhile a"},
		"a far sleeper in the budget":  {[]prospect{host("a", ams, wakeable, 2*time.Second), host("b", iad, wakeable, ms)}, time.Second, "b for wake, meanwhile a"},
		"nothing in the budget":        {[]prospect{host("a", ams, wakeable, 2*time.Second), host("b", iad, wakeable, time.Second)}, time.Second, "a for wake"},
		"a herd stays for a boot":      {[]prospect{host("a", ams, booting, 50*ms, underWay), host("b", iad, wakeable, 0)}, 0, "a for any"},
		"a full region overflows":      {[]prospect{host("a", ams, 0, 0), host("b", syd, running, 0)}, 0, "b for room"},
		"all full":                     {[]prospect{host("a", ams, 0, 0, loaded(3)), host("b", ams, 0, 0, loaded(2)), host("c", iad, 0, 0)}, 0, "b for any"},
		"a host that is down is last":  {[]prospect{host("a", ams, 0, 0, down), host("b", syd, 0, 0)}, 0, "b for any"},
		"nothing":                      {nil, 0, "nowhere"},
	} {
		if c.budget == 0 {
			c.budget = time.Minute
		}
		Equal(t, name, choose(c.prospects, c.budget, patience).String(), c.want)
	}
}
