package machine

import (
	"encoding/json"
	"fmt"
	"time"
)

// Duration is a time.Duration that is written as text, such as "1m30s".
type Duration time.Duration

// Std returns d as a time.Duration.
func (d Duration) Std() time.Duration { return time.Duration(d) }

func (d Duration) String() string { return d.Std().String() }

// MarshalText writes d with its unit.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a duration with a unit that is not negative.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf(`%q is not a duration: write a number and a unit, such as "250ms", "30s" or "5m"`, text)
	}
	*d = Duration(parsed)
	return nil
}

// UnmarshalJSON reads text, or a number of nanoseconds as Fly's API does.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var nanoseconds uint64
	if json.Unmarshal(data, &nanoseconds) == nil {
		return d.UnmarshalText(fmt.Appendf(nil, "%dns", nanoseconds))
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	return d.UnmarshalText([]byte(text))
}
