package routing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"rouse/wakeup/internal/admission"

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
func host(name string, in *region, standing admission.Standing, wake time.Duration, changes ...func(*candidate)) candidate {
	p := candidate{region: in, distance: distances[in], roundTrip: distances[in], wakeTime: wake, standing: standing}
	if name != "" {
		p.target = &target{peer: &Peer{Name: name}}
		p.standing = standing | admission.Waitable
	}
	for _, change := range changes {
		change(&p)
	}
	return p
}

func loaded(load float64) func(*candidate) { return func(p *candidate) { p.load = load } }
func underWay(p *candidate)                { p.underWay = true }
func presumedBusy(p *candidate)            { p.presumedBusy = true }
func unmeasured(p *candidate)              { p.unmeasured = true }
func down(p *candidate)                    { p.down = true }

func (c choice) String() string {
	name := func(p *candidate) string {
		if p.target == nil {
			return "place in " + p.region.name
		}
		return p.target.peer.Name
	}
	if c.to == nil {
		return "nowhere"
	}
	text := name(c.to) + " for " + map[admission.Need]string{admission.NeedAny: "any", admission.NeedWake: "wake", admission.NeedRoom: "room", admission.NeedSpare: "spare"}[c.need]
	if c.maxHold > 0 {
		text += fmt.Sprint(" within ", c.maxHold)
	}
	if c.backgroundWake != nil {
		text += ", meanwhile " + name(c.backgroundWake)
	}
	return text
}

func TestTheEdgesChoice(t *testing.T) {
	const running, patience = admission.BelowSoftLimit | admission.BelowHardLimit, 250 * ms
	for name, c := range map[string]struct {
		candidates []candidate
		budget     time.Duration
		want       string
	}{
		"the nearest region that runs":      {[]candidate{host("far", syd, running, 0), host("near", iad, running, 0, loaded(0.9))}, 0, "near for room"},
		"the lighter host":                  {[]candidate{host("a", ams, running, 0, loaded(0.5)), host("b", ams, running, 0, loaded(0.1))}, 0, "b for spare"},
		"no wake beside a spare one":        {[]candidate{host("a", ams, admission.Wakeable, 0), host("b", ams, running, 0)}, 0, "b for spare"},
		"no wake on an estimate":            {[]candidate{host("a", ams, admission.Wakeable, 0), host("b", ams, 0, 0, presumedBusy)}, 0, "b for spare"},
		"above the soft limit":              {[]candidate{host("a", ams, admission.BelowHardLimit, 0), host("b", ams, admission.Wakeable, 0), host("c", iad, running, 0)}, 0, "a for room, meanwhile b"},
		"above it, with no sleeper":         {[]candidate{host("a", ams, admission.BelowHardLimit, 0), host("", ams, admission.Wakeable, 0)}, 0, "a for room, meanwhile place in ams"},
		"the quickest sleeper":              {[]candidate{host("a", ams, admission.Wakeable, 900*ms), host("b", ams, admission.Wakeable, 5*ms)}, 0, "b for wake"},
		"a boot under way":                  {[]candidate{host("a", ams, admission.Wakeable, 5*ms), host("b", ams, admission.Wakeable, 200*ms, underWay)}, 0, "b for wake"},
		"a sleeper before a placement":      {[]candidate{host("", ams, admission.Wakeable, ms), host("a", ams, admission.Wakeable, time.Second)}, 0, "a for wake"},
		"a near placement":                  {[]candidate{host("a", iad, admission.Wakeable, ms), host("", ams, admission.Wakeable, 100*ms)}, 0, "place in ams for wake within 330ms"},
		"a slow placement, far sleeper":     {[]candidate{host("a", iad, admission.Wakeable, ms), host("", ams, admission.Wakeable, 7*time.Second)}, 0, "a for wake, meanwhile place in ams"},
		"a slow boot, far sleeper":          {[]candidate{host("a", ams, admission.Wakeable, 7*time.Second), host("b", syd, admission.Wakeable, ms)}, 0, "b for wake, meanwhile a"},
		"two slow boots":                    {[]candidate{host("a", ams, admission.Wakeable, 7*time.Second), host("b", iad, admission.Wakeable, 7*time.Second)}, 0, "a for wake within 7.329s"},
		"a far boot never measured":         {[]candidate{host("a", ams, admission.Wakeable, time.Second), host("b", iad, admission.Wakeable, 0, unmeasured)}, 0, "a for wake"},
		"a far sleeper that fails":          {[]candidate{host("a", ams, admission.Wakeable, time.Second), host("b", iad, admission.Wakeable, unhealthyWakeTime)}, 0, "a for wake"},
		"a resume before a far running one": {[]candidate{host("a", ams, admission.Wakeable, time.Second), host("b", iad, admission.Wakeable, ms), host("c", syd, running, 0)}, 0, "b for wake, meanwhile a"},
		"a wake within patience":            {[]candidate{host("a", ams, admission.Wakeable, 300*ms), host("b", iad, running, 0)}, 0, "a for wake within 329ms"},
		"a wake beyond patience":            {[]candidate{host("a", ams, admission.Wakeable, 340*ms), host("b", iad, running, 0)}, 0, "b for room, meanwhile a"},
		"a wake beyond the budget":          {[]candidate{host("a", ams, admission.Wakeable, 100*ms), host("b", iad, running, 0)}, 150 * ms, "b for room, meanwhile a"},
		"a far sleeper in the budget":       {[]candidate{host("a", ams, admission.Wakeable, 2*time.Second), host("b", iad, admission.Wakeable, ms)}, time.Second, "b for wake, meanwhile a"},
		"nothing in the budget":             {[]candidate{host("a", ams, admission.Wakeable, 2*time.Second), host("b", iad, admission.Wakeable, time.Second)}, time.Second, "a for wake"},
		"a herd stays for a boot":           {[]candidate{host("a", ams, admission.Booting, 50*ms, underWay), host("b", iad, admission.Wakeable, 0)}, 0, "a for any within 329ms"},
		"a full region overflows":           {[]candidate{host("a", ams, 0, 0), host("b", syd, running, 0)}, 0, "b for room"},
		"all full":                          {[]candidate{host("a", ams, 0, 0, loaded(3)), host("b", ams, 0, 0, loaded(2)), host("c", iad, 0, 0)}, 0, "b for any"},
		"a host that is down is last":       {[]candidate{host("a", ams, 0, 0, down), host("b", syd, 0, 0)}, 0, "b for any"},
		"nothing":                           {nil, 0, "nowhere"},
	} {
		if c.budget == 0 {
			c.budget = time.Minute
		}
		Equal(t, name, choose(c.candidates, c.budget, patience).String(), c.want)
	}
}

func TestABootThatIsNearlyOverIsNotLeftForANewOne(t *testing.T) {
	candidates := []candidate{host("a", ams, admission.Wakeable, 400*ms, underWay), host("b", iad, admission.Wakeable, 7*time.Second)}
	Equal(t, "with patience long spent", choose(candidates, time.Minute, -7*time.Second).String(), "a for wake within 6.999s")
}

// This is the promise that makes it safe to allow a region.
func TestOneMoreRegionCostsNoMoreThanPatience(t *testing.T) {
	const patience = 250 * ms
	random := rand.New(rand.NewPCG(1, 2))
	anyIn := func(in *region) candidate {
		if random.IntN(4) == 0 {
			return host(in.name, in, admission.BelowSoftLimit|admission.BelowHardLimit, 0)
		}
		return host(in.name, in, admission.Wakeable, []time.Duration{ms, 200 * ms, 400 * ms, 7 * time.Second}[random.IntN(4)])
	}
	for range 2000 {
		all := []candidate{anyIn(ams), anyIn(iad), anyIn(syd)}
		added := random.IntN(len(all))
		without := choose(slices.Delete(slices.Clone(all), added, added+1), time.Minute, patience)
		with := choose(slices.Clone(all), time.Minute, patience)
		if with.expected() > without.expected()+patience {
			t.Fatalf("adding %s turns %s, in %s, into %s, in %s", all[added].region.name, without, without.expected(), with, with.expected())
		}
	}
}
