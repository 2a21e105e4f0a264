package appconfig

import (
	"strconv"
	"time"

	"rouse/internal/model/machine"
)

// readDuration reads a duration with a unit. It refuses zero, which would be taken for the default.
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

// readDurationOrOff is readDuration that also accepts "off" and false, as zero.
func readDurationOrOff(v value) machine.Duration {
	if text := v.Text(); text == "off" || text == "false" {
		return 0
	}
	return readDuration(v)
}

// readDurationIn is readDuration that also accepts zero, and a bare number of the given unit.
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
