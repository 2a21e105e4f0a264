package proxy

import (
	"crypto/tls"
	"strconv"
	"sync/atomic"
	"time"

	"rouse/internal/peer"
)

// sessionTicketDays is how long crypto/tls honours a ticket.
const sessionTicketDays = 7

// sessionKeys gives every edge of a cluster the same keys for TLS session tickets. Each day's key is
// derived from the cluster key, so nothing is replicated. Without a cluster key, crypto/tls makes its own.
type sessionKeys struct {
	key *peer.Key
	// day is the day that the config's keys are for, counted from 1970.
	day atomic.Int64
}

// refresh sets a config's keys if the day has changed. The first key makes tickets. Tomorrow's
// is accepted too, since another edge's clock may be ahead.
func (t *sessionKeys) refresh(config *tls.Config, now time.Time) {
	today := now.Unix() / int64(24*time.Hour/time.Second)
	if t.key == nil || t.day.Load() == today {
		return
	}
	days := []int64{today, today + 1}
	for age := range int64(sessionTicketDays) {
		days = append(days, today-1-age)
	}
	var keys [][32]byte
	for _, day := range days {
		for _, derived := range t.key.Derive("session tickets " + strconv.FormatInt(day, 10)) {
			keys = append(keys, [32]byte(derived))
		}
	}
	config.SetSessionTicketKeys(keys)
	t.day.Store(today)
}
