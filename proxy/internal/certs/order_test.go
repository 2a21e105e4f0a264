package certs

import (
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
)

func TestWhenAnOrderIsDue(t *testing.T) {
	const day = 24 * time.Hour
	added := time.Unix(1e9, 0)
	issued := &cluster.Certificate{NotBefore: added, NotAfter: added.Add(90 * day)}
	for name, c := range map[string]struct {
		last cluster.Issuance
		want time.Duration
	}{
		"issued":                  {cluster.Issuance{Certificate: issued, For: added, TriedAt: added}, 60 * day},
		"issued, and added again": {cluster.Issuance{Certificate: issued}, 60 * day},
		"born old":                {cluster.Issuance{Certificate: issued, For: added, TriedAt: added.Add(70 * day)}, 70*day + time.Hour},
		"failed":                  {cluster.Issuance{For: added, TriedAt: added, Failures: 1}, time.Minute},
		"failed three times":      {cluster.Issuance{For: added, TriedAt: added, Failures: 3}, 16 * time.Minute},
		"failed for weeks":        {cluster.Issuance{For: added, TriedAt: added, Failures: 500}, time.Hour},
		"its renewal failed":      {cluster.Issuance{Certificate: issued, For: added, TriedAt: added.Add(61 * day), Failures: 1}, 61*day + time.Minute},
		"failed, and added again": {cluster.Issuance{TriedAt: added, Failures: 9}, 0},
		"it has never been tried": {cluster.Issuance{}, 0},
	} {
		Equal(t, name, max(dueAt(&cluster.Domain{UpdatedAt: added, Issuance: c.last}).Sub(added), 0), c.want)
	}
}
