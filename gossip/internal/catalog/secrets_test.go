package catalog

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

func TestASecretUnsealsOnlyForItsAppAndWithTheClusterKey(t *testing.T) {
	c, store := newCatalog(t)
	Check(t, c.SetSecrets(t.Context(), "shop", map[string]*string{"PASSWORD": new("hunter2")}))
	other := store.open("iad-1", c.opts.Key)
	secrets, _ := other.Secrets("shop")
	sealed := secrets[0].Sealed
	Equal(t, "the value is in clear", strings.Contains(string(sealed), "hunter2"), false)
	label := machine.SecretLabel("shop", "PASSWORD")
	value, err := other.Unseal(label, sealed)
	Check(t, err)
	Equal(t, "the value", string(value), "hunter2")

	_, err = other.Unseal(machine.SecretLabel("blog", "PASSWORD"), sealed)
	ErrorContains(t, err, "authentication failed")
	_, err = other.Unseal(label, sealed[:sealHeaderSize-1])
	ErrorContains(t, err, "format")
	_, err = store.open("stranger", peer.NewKey()).Unseal(label, sealed)
	ErrorContains(t, err, "add the old key")
}

func TestTheVersionOfSecretsGrowsWithEveryChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the clock stands still
		c, _ := newCatalog(t)
		set := func(name string, value *string) int64 {
			Check(t, c.SetSecrets(t.Context(), "shop", map[string]*string{name: value}))
			_, version := c.Secrets("shop")
			return version
		}
		first := set("A", new("1"))
		Equal(t, "after an update", set("A", new("2")), first+1)
		Equal(t, "after deleting an unknown secret", set("B", nil), first+1)
		Equal(t, "after deleting the last secret", set("A", nil), first+2)
		secrets, _ := c.Secrets("shop")
		Equal(t, "secrets left", len(secrets), 0)
	})
}

func TestSecretsThatAreInvalidOrOverALimitChangeNothing(t *testing.T) {
	c, store := newCatalog(t)
	large := strings.Repeat("x", machine.MaxSecretBytes)
	Check(t, c.SetSecrets(t.Context(), "shop", map[string]*string{"A": &large, "B": &large, "C": &large, "D": &large}))
	many := map[string]*string{}
	for i := range machine.MaxSecrets - 3 {
		many[fmt.Sprint("N", i)] = new("")
	}
	for want, values := range map[string]map[string]*string{
		"name is not valid": {"A": nil, "E": new("1"), "z z": new("1")},
		"5 secrets of 600":  {"E": &large},
		"501 secrets":       many,
	} {
		ErrorContains(t, c.SetSecrets(t.Context(), "shop", values), want)
		Equal(t, "records", strings.Join(store.names("secret"), " "), "shop/A shop/B shop/C shop/D")
	}
	Check(t, c.SetSecrets(t.Context(), "shop", map[string]*string{"A": nil, "E": &large}))
}

func TestARotationDropsTheOldKeyOnlyOnceNoNodeHasIt(t *testing.T) {
	old, store := newCatalog(t)
	sealed, err := old.Seal("label", []byte("value"))
	Check(t, err)
	unseals := func(c *Catalog) bool {
		_, err := c.Unseal("label", sealed)
		return err == nil
	}
	unused := func(string) bool { return true }
	inUse := func(string) bool { return false }

	newKey := peer.NewKey()
	rotating := store.open("rotating", newKey.Accepting(old.opts.Key))
	rotated := store.open("rotated", newKey)
	Check(t, rotated.Rewrap(unused))
	Equal(t, "the new key unseals before any rewrap", unseals(rotated), false)
	Check(t, rotating.Rewrap(unused))
	Equal(t, "the new key unseals after a rewrap", unseals(rotated), true)

	Check(t, rotating.Rewrap(unused))
	Check(t, rotated.Rewrap(inUse))
	Equal(t, "the old key unseals while a node has it", unseals(old), true)
	Check(t, rotated.Rewrap(unused))
	Equal(t, "the old key unseals in the end", unseals(old), false)
	Equal(t, "the new key unseals in the end", unseals(rotated), true)
}
