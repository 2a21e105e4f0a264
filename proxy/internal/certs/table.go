// Package certs has an edge's host names and certificates, and orders those that are
// automatic. Each domain stands alone: one whose key cannot be read costs no other.
package certs

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/machine"
)

// Table is safe for concurrent use, and handshakes read only memory.
type Table struct {
	store   Store
	logger  *slog.Logger
	entries atomic.Pointer[entries]
	changed chan struct{}
}

// entries is never modified once requests can see it.
type entries struct {
	all []*entry
	// wild is by what follows the star.
	exact, wild map[string]*entry
}

type entry struct {
	machine.Domain
	// pair is read at the first handshake that needs it.
	pair *pair
}

type pair struct {
	of     *machine.Certificate
	load   func() *tls.Certificate
	failed atomic.Bool
}

// NewTable returns a Table with no domains.
func NewTable(store Store, logger *slog.Logger) *Table {
	t := &Table{store: store, logger: logger, changed: make(chan struct{}, 1)}
	t.entries.Store(&entries{})
	return t
}

// Set takes every domain. Calls come one at a time, and it never blocks.
func (t *Table) Set(domains []machine.Domain) {
	loaded := map[*machine.Certificate]*pair{}
	for _, e := range t.entries.Load().all {
		if e.pair != nil && !e.pair.failed.Load() {
			loaded[e.pair.of] = e.pair
		}
	}
	next := &entries{exact: map[string]*entry{}, wild: map[string]*entry{}}
	for _, d := range domains {
		e := &entry{Domain: d}
		if certificate := d.Certificate(); certificate != nil {
			if e.pair = loaded[certificate]; e.pair == nil {
				e.pair = t.newPair(d, certificate)
			}
		}
		if next.all = append(next.all, e); d.IsWildcard() {
			next.wild[d.Hostname[1:]] = e
		} else {
			next.exact[d.Hostname] = e
		}
	}
	t.entries.Store(next)
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *Table) newPair(d machine.Domain, certificate *machine.Certificate) *pair {
	p := &pair{of: certificate}
	p.load = sync.OnceValue(func() *tls.Certificate {
		var loaded tls.Certificate
		key, err := t.store.Unseal(d.KeyLabel(), certificate.SealedKey)
		if err == nil {
			loaded, err = tls.X509KeyPair([]byte(certificate.Chain), key)
		}
		if err != nil {
			p.failed.Store(true)
			t.logger.Error("a certificate cannot be used", "hostname", d.Hostname, "error", err)
			return nil
		}
		return &loaded
	})
	return p
}

// at returns the domains that match a name, the more exact first. Either may be nil.
func (t *Table) at(name []byte) [2]*entry {
	all := t.entries.Load()
	if dot := bytes.IndexByte(name, '.'); dot > 0 {
		return [2]*entry{all.exact[string(name)], all.wild[string(name[dot:])]}
	}
	return [2]*entry{all.exact[string(name)]}
}

// AppAt returns the app that has been given a name in lower case, or nothing.
func (t *Table) AppAt(name []byte) string {
	for _, e := range t.at(name) {
		if e != nil {
			return e.App
		}
	}
	return ""
}

// Find returns the certificate for a name in lower case, or nil. An expired one is the
// last resort, since a client's complaint then names the cause.
func (t *Table) Find(name string) (found *tls.Certificate) {
	for _, e := range t.at([]byte(name)) {
		if e == nil || e.pair == nil || e.pair.load() == nil {
			continue
		}
		if found = e.pair.load(); time.Now().Before(e.pair.of.NotAfter) {
			break
		}
	}
	return found
}

// Expiries returns when each domain's certificate ends.
func (t *Table) Expiries(yield func(hostname string, at time.Time) bool) {
	for _, e := range t.entries.Load().all {
		if e.pair != nil && !yield(e.Hostname, e.pair.of.NotAfter) {
			return
		}
	}
}
