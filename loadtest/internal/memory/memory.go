// Package memory reads how much memory other processes have, from Linux's /proc.
package memory

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// Resident returns the bytes that a process has in memory. Its sockets' buffers are not among them.
func Resident(pid int) (int, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return 0, err
	}
	var allPages, residentPages int
	_, err = fmt.Sscan(string(statm), &allPages, &residentPages)
	return residentPages * os.Getpagesize(), err
}

// Peak returns the most that Resident was while act ran, and at its end.
func Peak(pid int, act func() error) (peak int, err error) {
	const interval = 20 * time.Millisecond
	done := make(chan struct{})
	var sampler errgroup.Group
	sampler.Go(func() error {
		for last := false; !last; {
			select {
			case <-done:
				last = true
			case <-time.After(interval):
			}
			resident, err := Resident(pid)
			if err != nil {
				return err
			}
			peak = max(peak, resident)
		}
		return nil
	})
	err = act()
	close(done)
	err = errors.Join(err, sampler.Wait())
	return peak, err
}

// VMM is the bytes that a VMM has in memory. A page that several processes share counts in equal parts for each.
type VMM struct{ Guest, All float64 }

// OfVMM measures the process of a VM with the given size.
func OfVMM(pid, guestMB int) (v VMM, err error) {
	smaps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	sizeKB := 0
	for line := range strings.Lines(string(smaps)) {
		var kb float64
		if _, err := fmt.Sscanf(line, "Size: %d", &sizeKB); err == nil {
			continue
		}
		if _, err := fmt.Sscanf(line, "Pss: %f", &kb); err != nil {
			continue
		}
		v.All += kb * 1024
		if sizeKB == guestMB*1024 {
			v.Guest += kb * 1024
		}
	}
	return v, err
}
