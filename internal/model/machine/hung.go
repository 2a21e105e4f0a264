package machine

import (
	"fmt"
	"time"
)

// HungAfter is how long a machine that has been ready may give no answer to any check before it
// is restarted in place. It is written as a duration or as "off". Zero means the default.
type HungAfter time.Duration

// HungOff is for a machine that is never restarted for giving no answer.
const HungOff HungAfter = -1

const (
	defaultHungAfter = 30 * time.Second
	minHungAfter     = time.Second
)

// HungTimeout returns HungAfter with its default, or zero if it is off.
func (r Restart) HungTimeout() time.Duration {
	switch r.HungAfter {
	case HungOff:
		return 0
	case 0:
		return defaultHungAfter
	default:
		return time.Duration(r.HungAfter)
	}
}

// MarshalText writes "off", or a duration with its unit.
func (h HungAfter) MarshalText() ([]byte, error) {
	if h == HungOff {
		return []byte("off"), nil
	}
	return Duration(h).MarshalText()
}

// UnmarshalText reads "off" or a duration. It refuses zero, which would be taken for the default.
func (h *HungAfter) UnmarshalText(text []byte) error {
	if string(text) == "off" {
		*h = HungOff
		return nil
	}
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < minHungAfter {
		return hungAfterError(string(text))
	}
	*h = HungAfter(parsed)
	return nil
}

func (h HungAfter) validate() error {
	if h != 0 && h != HungOff && time.Duration(h) < minHungAfter {
		return hungAfterError(time.Duration(h).String())
	}
	return nil
}

func hungAfterError(written string) error {
	return fmt.Errorf(`%q is not valid for hung_after: write a duration of at least %s, such as "30s", or "off"`, written, minHungAfter)
}
