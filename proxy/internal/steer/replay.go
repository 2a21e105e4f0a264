package steer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"rouse/internal/model/machine"
	"rouse/proxy/internal/message"
)

// The values of a replay's fallback.
const (
	forceSelf  = "force_self"
	preferSelf = "prefer_self"
)

// Source is the machine that has asked for a replay.
type Source struct{ Machine, Region string }

// Replay is an app's order to send a request somewhere else.
type Replay struct {
	Preference
	Source Source
	// App is empty for the source's own.
	App string
	// Timeout, if set, bounds the wait for a machine.
	Timeout time.Duration

	state, fallback string
}

// ParseReplay reads a Fly-Replay field. It skips keys that it does not know.
func ParseReplay(text string, source Source) (*Replay, error) {
	r := &Replay{Source: source, Preference: Preference{Forced: true}}
	known := false
	for text = strings.TrimSpace(text); text != ""; {
		var key, value string
		var err error
		if key, value, text, err = cutPair(text); err != nil {
			return nil, err
		}
		understood, err := r.set(key, value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		known = known || understood
	}
	if !known {
		return nil, errors.New("it has none of region, instance, prefer_instance, app, elsewhere and state")
	}
	return r, nil
}

func cutPair(text string) (key, value, rest string, err error) {
	key, rest, found := strings.Cut(text, "=")
	key = strings.ToLower(strings.TrimSpace(key))
	if !found || strings.Contains(key, ";") {
		return "", "", "", errors.New("write it as KEY=VALUE, with semicolons between")
	}
	if quoted, isQuoted := strings.CutPrefix(strings.TrimSpace(rest), `"`); isQuoted {
		value, rest, found = strings.Cut(quoted, `"`)
		if !found {
			return "", "", "", errors.New("a quote is not closed")
		}
	} else {
		value, rest, _ = strings.Cut(rest, ";")
		value = strings.TrimSpace(value)
	}
	return key, value, strings.TrimLeft(rest, "; \t"), nil
}

func (r *Replay) set(key, value string) (known bool, err error) {
	switch key {
	case "region":
		r.Regions, err = parseRegions(value)
	case "instance":
		r.Instance, err = parseID(value)
	case "prefer_instance":
		r.PreferInstance, err = parseID(value)
	case "app":
		r.App = value
		if machine.CheckName("", value) != nil {
			err = fmt.Errorf("%.70q is not an app's name", value)
		}
	case "elsewhere":
		if elsewhere, wrong := strconv.ParseBool(value); wrong != nil {
			err = errors.New("use true or false")
		} else if elsewhere {
			r.Not = r.Source.Machine
		}
	case "state":
		r.state = value
	case "timeout":
		if r.Timeout, err = time.ParseDuration(value); err != nil || r.Timeout <= 0 {
			err = errors.New("write a time above zero, such as 800ms")
		}
		return false, err
	case "fallback":
		r.fallback = value
		if value != forceSelf && value != preferSelf {
			err = errors.New("use force_self or prefer_self")
		}
		return false, err
	default:
		return false, nil
	}
	return true, err
}

// SourceField returns the field that tells the target where the request has been.
func (r *Replay) SourceField(now time.Time) message.Field {
	line := fmt.Sprintf("instance=%s;region=%s;t=%d", r.Source.Machine, r.Source.Region, now.UnixMicro())
	if strings.Contains(r.state, ";") || r.state != strings.TrimSpace(r.state) {
		line += `;state="` + r.state + `"`
	} else if r.state != "" {
		line += ";state=" + r.state
	}
	return message.NewField("Fly-Replay-Src", line)
}

// Fallback returns the way back to the source, or nil if the replay has none.
func (r *Replay) Fallback() *Preference {
	switch r.fallback {
	case forceSelf:
		return &Preference{Instance: r.Source.Machine}
	case preferSelf:
		return &Preference{PreferInstance: r.Source.Machine}
	}
	return nil
}

// FailedField returns the field that tells the source why its replay has come back.
func (r *Replay) FailedField(app, reason string, elapsed time.Duration) message.Field {
	line := ""
	if r.Instance != "" {
		line += "instance=" + r.Instance + ";"
	}
	line += "app=" + app + ";"
	if len(r.Regions) == 1 {
		line += "region=" + r.Regions[0] + ";"
	} else if len(r.Regions) > 1 {
		line += `region="` + strings.Join(r.Regions, ",") + `";`
	}
	return message.NewField("Fly-Replay-Failed", fmt.Sprintf("%sreplay_source=%s;reason=%s;elapsed_ms=%d", line, r.Source.Machine, reason, elapsed.Milliseconds()))
}
