package catalog

import (
	"context"
	"maps"
	"slices"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
)

// A domain is stored as three records: the domain as its owner set it, the certificate that was
// last issued for it, and the outcome of the last order. The last writer of a record wins, so
// this keeps an edge from overwriting the owner's change, and one edge's failed order from
// overwriting another edge's certificate.

func (c *Catalog) decodeDomainLocked(hostname string, value []byte) error {
	c.unindexDomainLocked(hostname)
	defer c.indexDomainLocked(hostname)
	return record.DecodeInto(c.domains, hostname, value, func(domain *cluster.Domain) error {
		domain.Hostname = hostname
		_, err := cluster.ParseHostname(hostname)
		return err
	})
}

func (c *Catalog) indexDomainLocked(hostname string) {
	if domain := c.domains[hostname]; domain != nil {
		at, _ := slices.BinarySearch(c.hostnames[domain.App], hostname)
		c.hostnames[domain.App] = slices.Insert(c.hostnames[domain.App], at, hostname)
	}
}

func (c *Catalog) unindexDomainLocked(hostname string) {
	domain := c.domains[hostname]
	if domain == nil {
		return
	}
	c.hostnames[domain.App] = slices.DeleteFunc(c.hostnames[domain.App], func(other string) bool { return other == hostname })
	if len(c.hostnames[domain.App]) == 0 {
		delete(c.hostnames, domain.App)
	}
}

// DomainsOf returns an app's domains, or with no name those of no app, sorted by host name.
func (c *Catalog) DomainsOf(app string) (domains []cluster.Domain) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, hostname := range c.hostnames[app] {
		domain, _ := c.domainLocked(hostname)
		domains = append(domains, domain)
	}
	return domains
}

// Domains returns every domain, sorted by host name.
func (c *Catalog) Domains() (domains []cluster.Domain) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, hostname := range slices.Sorted(maps.Keys(c.domains)) {
		domain, _ := c.domainLocked(hostname)
		domains = append(domains, domain)
	}
	return domains
}

// Domain returns the domain with a host name.
func (c *Catalog) Domain(hostname string) (cluster.Domain, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.domainLocked(hostname)
}

// domainLocked joins a domain's three records.
func (c *Catalog) domainLocked(hostname string) (domain cluster.Domain, found bool) {
	if c.domains[hostname] == nil {
		return domain, false
	}
	domain = *c.domains[hostname]
	if issuance := c.issuances[hostname]; issuance != nil {
		domain.Issuance = *issuance
	}
	domain.Issuance.Certificate = c.certificates[hostname]
	return domain, true
}

// TakeChangedDomains returns the host names of the domains that have been added, changed or
// deleted since the last call.
func (c *Catalog) TakeChangedDomains() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := c.changedDomains
	c.changedDomains = map[string]bool{}
	return changed
}

// PutDomain adds a domain, or replaces the domain with the same host name.
func (c *Catalog) PutDomain(ctx context.Context, domain cluster.Domain) error {
	if err := c.put(record.Key(kindDomain, domain.Hostname), record.Encode(domain)); err != nil {
		return err
	}
	return c.publish(ctx)
}

// DeleteDomain deletes a domain with its certificates.
func (c *Catalog) DeleteDomain(ctx context.Context, hostname string) error {
	for _, kind := range []string{kindDomain, kindCertificate, kindIssuance} {
		if err := c.delete(record.Key(kind, hostname)); err != nil {
			return err
		}
	}
	return c.publish(ctx)
}

// PutIssuance stores the outcome of an order for a certificate. An outcome without a
// certificate leaves the domain's current certificate in place.
func (c *Catalog) PutIssuance(ctx context.Context, hostname string, issuance cluster.Issuance) error {
	if issuance.Certificate != nil {
		if err := c.put(record.Key(kindCertificate, hostname), record.Encode(issuance.Certificate)); err != nil {
			return err
		}
	}
	if err := c.put(record.Key(kindIssuance, hostname), record.Encode(issuance)); err != nil {
		return err
	}
	return c.publish(ctx)
}
