package certs

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

func TestWhenAnOrderIsDue(t *testing.T) {
	const day = 24 * time.Hour
	added := time.Unix(1e9, 0)
	issued := &machine.Certificate{NotBefore: added, NotAfter: added.Add(90 * day)}
	for name, c := range map[string]struct {
		last machine.Issuance
		want time.Duration
	}{
		"issued":                  {machine.Issuance{Certificate: issued, For: added, TriedAt: added}, 60 * day},
		"issued, and added again": {machine.Issuance{Certificate: issued}, 60 * day},
		"born old":                {machine.Issuance{Certificate: issued, For: added, TriedAt: added.Add(70 * day)}, 70*day + time.Hour},
		"failed":                  {machine.Issuance{For: added, TriedAt: added, Failures: 1}, time.Minute},
		"failed three times":      {machine.Issuance{For: added, TriedAt: added, Failures: 3}, 16 * time.Minute},
		"failed for weeks":        {machine.Issuance{For: added, TriedAt: added, Failures: 500}, time.Hour},
		"its renewal failed":      {machine.Issuance{Certificate: issued, For: added, TriedAt: added.Add(61 * day), Failures: 1}, 61*day + time.Minute},
		"failed, and added again": {machine.Issuance{TriedAt: added, Failures: 9}, 0},
		"it has never been tried": {machine.Issuance{}, 0},
	} {
		Equal(t, name, max(dueAt(&machine.Domain{UpdatedAt: added, Issuance: c.last}).Sub(added), 0), c.want)
	}
}
