package directory

import (
	"cmp"
	"maps"
	"slices"

	"rouse/internal/model/cluster"
)

// trust is the shared records that say who and what can be believed.
type trust struct {
	tokens    map[string]*TokenRecord
	bySum     map[[32]byte][]string // the ids of tokens; directories may share a secret
	dataKeys  map[string]*DataKey
	domains   map[string]*cluster.Domain
	issuances map[string]*cluster.Issuance
	issued    map[string]*cluster.Certificate
	acme      map[string]*[]byte
}

func newTrust() trust {
	return trust{
		tokens: map[string]*TokenRecord{}, bySum: map[[32]byte][]string{}, dataKeys: map[string]*DataKey{},
		domains: map[string]*cluster.Domain{}, issuances: map[string]*cluster.Issuance{}, issued: map[string]*cluster.Certificate{},
		acme: map[string]*[]byte{},
	}
}

func (d *Directory) putTrustLocked(kind, name string, value []byte) error {
	switch kind {
	case KindToken:
		return d.putTokenLocked(name, value)
	case KindACME:
		return putIn(d.acme, name, value, nil)
	case KindDataKey:
		for hostname := range d.domains { // its key may have become readable
			d.changes.Domains[hostname] = true
		}
		return putIn(d.dataKeys, name, value, nil)
	case KindDomain:
		d.changes.Domains[name] = true
		return putIn(d.domains, name, value, func(domain *cluster.Domain) error {
			domain.Hostname = name
			_, err := cluster.ParseHostname(name)
			return err
		})
	case KindCertificate:
		d.changes.Domains[name] = true
		return putIn(d.issued, name, value, nil)
	case KindIssuance:
		d.changes.Domains[name] = true
		return putIn(d.issuances, name, value, nil)
	}
	return errUnknownKind
}

func (d *Directory) putTokenLocked(id string, value []byte) error {
	if old := d.tokens[id]; old != nil {
		sum := [32]byte(old.SHA256)
		d.bySum[sum] = slices.DeleteFunc(d.bySum[sum], func(other string) bool { return other == id })
		if len(d.bySum[sum]) == 0 {
			delete(d.bySum, sum)
		}
	}
	return putIn(d.tokens, id, value, func(token *TokenRecord) error {
		token.ID = id
		if len(token.SHA256) != 32 {
			return errBadHash
		}
		if token.Node != "" {
			token.Scope = cluster.ScopeAdmin
		}
		sum := [32]byte(token.SHA256)
		d.bySum[sum] = append(d.bySum[sum], id)
		return nil
	})
}

// Tokens returns every token, oldest first.
func (d *Directory) Tokens() []*TokenRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.SortedFunc(maps.Values(d.tokens), func(a, b *TokenRecord) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
}

// Token returns one token, or nil.
func (d *Directory) Token(id string) *TokenRecord {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.tokens[id]
}

// TokenWith returns the token whose secret has the given SHA-256, unless any with
// that secret is revoked.
func (d *Directory) TokenWith(sum [32]byte) (token cluster.Token, found bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, id := range d.bySum[sum] {
		if d.tokens[id].Revoked {
			return cluster.Token{}, false
		}
		token = d.tokens[id].Token
		found = true
	}
	return token, found
}

// DataKeys returns the wrapped data keys, by id, a slash and a cluster key's fingerprint.
func (d *Directory) DataKeys() map[string]*DataKey {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return maps.Clone(d.dataKeys)
}

// Domains returns every domain, sorted by host name.
func (d *Directory) Domains() (domains []cluster.Domain) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, hostname := range slices.Sorted(maps.Keys(d.domains)) {
		domain, _ := d.domainLocked(hostname)
		domains = append(domains, domain)
	}
	return domains
}

// Domain returns one domain.
func (d *Directory) Domain(hostname string) (cluster.Domain, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.domainLocked(hostname)
}

func (d *Directory) domainLocked(hostname string) (domain cluster.Domain, found bool) {
	if d.domains[hostname] == nil {
		return domain, false
	}
	domain = *d.domains[hostname]
	if d.issuances[hostname] != nil {
		domain.Issuance = *d.issuances[hostname]
	}
	domain.Issuance.Certificate = d.issued[hostname]
	return domain, true
}

// ACME returns a sealed piece of the ACME client's state, or nil.
func (d *Directory) ACME(name string) []byte {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return *cmp.Or(d.acme[name], new([]byte))
}

// ACMENames returns the names of all such pieces, sorted.
func (d *Directory) ACMENames() []string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Sorted(maps.Keys(d.acme))
}
