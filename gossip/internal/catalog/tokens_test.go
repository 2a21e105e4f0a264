package catalog

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

func issue(t *testing.T, c *Catalog, token cluster.Token) (id, secret string) {
	t.Helper()
	token, secret, err := c.IssueToken(t.Context(), token)
	Check(t, err)
	return token.ID, secret
}

func isValid(c *Catalog, secret string) bool {
	_, found := c.TokenOf(secret)
	return found
}

func TestATokenIsValidOnEveryNodeUntilItIsRevoked(t *testing.T) {
	c, store := newCatalog(t)
	other := store.open("iad-1", c.opts.Key)
	id, secret := issue(t, c, cluster.Token{Scope: cluster.ScopeDeploy, App: "shop"})
	token, _ := other.TokenOf(secret)
	Equal(t, "the token's app on another node", token.App, "shop")
	Equal(t, "the secret is stored", bytes.Contains(store.records["token/"+id], []byte(secret)), false)
	Equal(t, "a wrong secret is valid", isValid(other, secret+"x"), false)

	unconfirmed, err := other.RevokeToken(t.Context(), id)
	Check(t, err)
	Equal(t, "unconfirmed nodes", strings.Join(unconfirmed, " "), "dead")
	Equal(t, "valid after the revocation", isValid(c, secret), false)
	_, err = c.RevokeToken(t.Context(), id)
	Equal(t, "a second revocation finds no token", errors.Is(err, machine.ErrNotFound), true)

	_, _, err = c.IssueToken(t.Context(), cluster.Token{Scope: cluster.ScopeDeploy})
	ErrorContains(t, err, "for one app")
}

func TestARevokedAdminSecretStaysRevokedOnEveryNodeThatHasIt(t *testing.T) {
	c, store := newCatalog(t)
	other := store.open("iad-1", c.opts.Key)
	Check(t, c.SetAdminToken("disk-1", "same"))
	Check(t, other.SetAdminToken("disk-2", "same"))
	_, err := c.RevokeToken(t.Context(), "disk-1")
	Check(t, err)
	Equal(t, "listed tokens", len(c.Tokens()), 0)

	Check(t, other.SetAdminToken("disk-2", "same")) // as at each start
	Check(t, store.open("renamed", c.opts.Key).SetAdminToken("disk-1", "same"))
	Equal(t, "listed tokens after restarts", len(c.Tokens()), 0)
	Equal(t, "valid after restarts", isValid(c, "same"), false)

	Check(t, other.SetAdminToken("disk-2", "new"))
	Equal(t, "a new secret is valid", isValid(c, "new"), true)
}

func TestTheAdminTokenOfALostDiskIsValidUntilItsSuccessorIsReplaced(t *testing.T) {
	c, store := newCatalog(t)
	Check(t, store.open("iad-1", c.opts.Key).SetAdminToken("other-disk", "other"))
	Check(t, c.SetAdminToken("lost-disk", "lost"))
	exists, fromNode, fromDirectory := c.AdminTokens("new-disk")
	Equal(t, "AdminTokens", [3]bool{exists, fromNode, fromDirectory}, [3]bool{true, true, false})

	Check(t, c.SetAdminToken("new-disk", "first"))
	Check(t, c.SetAdminToken("new-disk", "first"))
	Equal(t, "the lost disk's token is valid", isValid(c, "lost"), true)
	Check(t, c.SetAdminToken("new-disk", "second"))
	for secret, want := range map[string]bool{"lost": false, "first": false, "second": true, "other": true} {
		Equal(t, secret+" is valid", isValid(c, secret), want)
	}
}

func TestAnExpiredTokenIsKeptForThirtyDays(t *testing.T) {
	const day = 24 * time.Hour
	c, _ := newCatalog(t)
	_, recent := issue(t, c, cluster.Token{Scope: cluster.ScopeRead, ExpiresAt: time.Now().Add(-29 * day)})
	_, old := issue(t, c, cluster.Token{Scope: cluster.ScopeRead, ExpiresAt: time.Now().Add(-31 * day)})
	_, forever := issue(t, c, cluster.Token{Scope: cluster.ScopeRead})
	Check(t, c.CollectExpiredTokens())
	Equal(t, "tokens found", [3]bool{isValid(c, recent), isValid(c, old), isValid(c, forever)}, [3]bool{true, false, true})
}
