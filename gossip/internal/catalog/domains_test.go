package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
)

const hostname = "shop.example.com"

func TestADomainKeepsItsCertificateUntilItIsDeleted(t *testing.T) {
	c, store := newCatalog(t)
	Check(t, c.PutDomain(t.Context(), cluster.Domain{Hostname: hostname, App: "shop"}))
	Check(t, c.PutIssuance(t.Context(), hostname, cluster.Issuance{Certificate: &cluster.Certificate{Issuer: "CA"}}))
	Check(t, c.PutIssuance(t.Context(), hostname, cluster.Issuance{Error: "rate limited"}))
	Check(t, c.PutDomain(t.Context(), cluster.Domain{Hostname: hostname, App: "blog"}))
	domain, _ := c.Domain(hostname)
	Equal(t, "the app", domain.App, "blog")
	Equal(t, "the domains of its old app and its new", fmt.Sprint(len(c.DomainsOf("shop")), len(c.DomainsOf("blog"))), "0 1")
	Equal(t, "the last error", domain.Issuance.Error, "rate limited")
	Equal(t, "the issuer", domain.Certificate().Issuer, "CA")

	Check(t, c.DeleteDomain(t.Context(), hostname))
	Equal(t, "domains", len(c.Domains()), 0)
	Equal(t, "the domains of its app", len(c.DomainsOf("blog")), 0)
	Equal(t, "records", len(store.records), 0)
}

func TestEveryRecordThatAffectsADomainReportsItAsChanged(t *testing.T) {
	c, _ := newCatalog(t)
	Check(t, c.PutDomain(t.Context(), cluster.Domain{Hostname: hostname}))
	for _, key := range []string{"domain/" + hostname, "issuance/" + hostname, "certificate/" + hostname, "datakey/id/key"} {
		c.TakeChangedDomains()
		Check(t, c.Apply(key, []byte("\x01{}")))
		Equal(t, "changed by "+key, c.TakeChangedDomains()[hostname], true)
	}
	Equal(t, "changes that were taken already", len(c.TakeChangedDomains()), 0)
}

func TestACMEStateIsSealedAndSharedUntilItIsDeleted(t *testing.T) {
	c, store := newCatalog(t)
	Check(t, c.PutACME(t.Context(), "accounts/1", []byte("key")))
	other := store.open("iad-1", c.opts.Key)
	value, err := other.ACME("accounts/1")
	Check(t, err)
	Equal(t, "the value", string(value), "key")
	Equal(t, "the names", fmt.Sprint(other.ACMENames()), "[accounts/1]")

	Check(t, other.Apply("acme/accounts/2", store.records["acme/accounts/1"]))
	_, err = other.ACME("accounts/2") // a value is sealed for its name
	ErrorContains(t, err, "authentication failed")

	Check(t, c.PutACME(t.Context(), "accounts/1", nil))
	_, err = other.ACME("accounts/1")
	Equal(t, "gone after the deletion", errors.Is(err, fs.ErrNotExist), true)
}
