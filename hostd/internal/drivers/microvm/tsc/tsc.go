// Package tsc measures the CPU's time-stamp counter. An emulated guest reads the host's
// counter, and its kernel hangs at boot whenever it fails to time that against an
// emulated timer.
package tsc

import "time"

// KHz returns the counter's rate.
func KHz() int {
	began, first := sample()
	time.Sleep(50 * time.Millisecond)
	ended, last := sample()
	return int(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}

// sample reads the clock and the counter together. Of several tries it keeps the quickest, since any may be interrupted.
func sample() (at time.Time, count uint64) {
	closest := ^uint64(0)
	for range 20 {
		before := ticks()
		now := time.Now()
		after := ticks()
		if after-before < closest {
			closest = after - before
			at = now
			count = before
		}
	}
	return at, count
}
