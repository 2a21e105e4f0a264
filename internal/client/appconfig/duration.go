package appconfig

import (
	"strconv"
	"time"

	"rouse/internal/model/machine"
)

// readDuration takes one that has a unit and is not zero, which would read as the default.
func readDuration(v value) (d machine.Duration) {
	if v.IsEmpty() {
		return 0
	}
	v.Check(d.UnmarshalText([]byte(v.Text())))
	if d == 0 {
		v.Fail(`the duration must be above zero, such as "1ms"`)
	}
	return d
}

// readDurationOrOff also takes "off" and false.
func readDurationOrOff(v value) machine.Duration {
	if text := v.Text(); text == "off" || text == "false" {
		return 0
	}
	return readDuration(v)
}

// readDurationIn also takes zero, and a bare number of the given unit.
func readDurationIn(v value, unit time.Duration) (d machine.Duration) {
	if v.IsEmpty() {
		return 0
	}
	if count, err := strconv.ParseFloat(v.Text(), 64); err == nil && count >= 0 && count*float64(unit) < float64(1<<62) {
		return machine.Duration(count * float64(unit))
	}
	v.Check(d.UnmarshalText([]byte(v.Text())))
	return d
}
