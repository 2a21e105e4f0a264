package catalog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"rouse/gossip/internal/record"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/cluster"
	"rouse/internal/peer"
)

// memoryStore is a Store that replicates each write at once to every catalog opened on it.
type memoryStore struct {
	t        *testing.T
	records  map[string][]byte
	catalogs []*Catalog
	// latestRelease is what the catalogs last passed to OnRelease, by app.
	latestRelease map[string]int
	// waits lists the calls to Notify, AwaitCopy and AwaitNodes.
	waits             []string
	writeErr, copyErr error
}

// otherNodes is the rest of the cluster, as AwaitNodes sees it.
var otherNodes = []cluster.Member{
	{Node: cluster.Node{Name: "edge", Edge: true}, Alive: true},
	{Node: cluster.Node{Name: "host", Host: true}, Alive: true},
	{Node: cluster.Node{Name: "dead", Edge: true}},
}

func newCatalog(t *testing.T) (*Catalog, *memoryStore) {
	s := &memoryStore{t: t, records: map[string][]byte{}, latestRelease: map[string]int{}}
	return s.open("ams-1", peer.NewKey()), s
}

// open returns the catalog of another node, which has all the records so far.
func (s *memoryStore) open(node string, key *peer.Key) *Catalog {
	onRelease := func(app string, releases []cluster.Release) {
		s.latestRelease[app] = cmp.Or(cluster.RecordOf(releases), &cluster.AppRecord{}).Version
	}
	c := New(Options{Store: s, Node: node, Key: key, OnRelease: onRelease})
	for key, value := range s.records {
		Check(s.t, c.Apply(key, value))
	}
	s.catalogs = append(s.catalogs, c)
	return c
}

func (s *memoryStore) Write(records map[string][]byte) error {
	if s.writeErr != nil {
		return s.writeErr
	}
	for key, value := range records {
		s.records[key] = value
		if value == nil {
			delete(s.records, key)
		}
		for _, c := range s.catalogs {
			Check(s.t, c.Apply(key, value))
		}
	}
	return nil
}

func (s *memoryStore) Notify() { s.waits = append(s.waits, "notify") }

func (s *memoryStore) AwaitCopy(context.Context) error {
	s.waits = append(s.waits, "copy")
	return s.copyErr
}

func (s *memoryStore) AwaitNodes(_ context.Context, wanted func(cluster.Member) bool) (unconfirmed []string) {
	for _, m := range otherNodes {
		if !wanted(m) {
			continue
		}
		s.waits = append(s.waits, m.Name)
		if !m.Alive {
			unconfirmed = append(unconfirmed, m.Name)
		}
	}
	return unconfirmed
}

// names returns the sorted names of the stored records of one kind.
func (s *memoryStore) names(kind string) (names []string) {
	for _, key := range slices.Sorted(maps.Keys(s.records)) {
		if name, found := strings.CutPrefix(key, kind+"/"); found {
			names = append(names, name)
		}
	}
	return names
}

func TestEachWriteWaitsAsPromisedAndReportsFailures(t *testing.T) {
	ctx := t.Context()
	c, store := newCatalog(t)
	release, err := c.BeginRelease(ctx, "shop", cluster.Release{})
	Check(t, err)
	for _, test := range []struct {
		name, waits string
		write       func() error
	}{
		{"SetSecrets", "edge host copy", func() error { return c.SetSecrets(ctx, "shop", map[string]*string{"A": new("1")}) }},
		{"PutACME", "edge", func() error { return c.PutACME(ctx, "account", []byte("1")) }},
		{"PutDomain", "notify copy", func() error { return c.PutDomain(ctx, cluster.Domain{Hostname: "a.example"}) }},
		{"PutIssuance", "notify copy", func() error { return c.PutIssuance(ctx, "a.example", cluster.Issuance{}) }},
		{"DeleteDomain", "notify copy", func() error { return c.DeleteDomain(ctx, "a.example") }},
		{"EndRelease", "edge dead notify copy", func() error {
			_, err := c.EndRelease(ctx, "shop", release.ID, cluster.ReleaseComplete)
			return err
		}},
		{"BeginRelease", "copy", func() error {
			_, err := c.BeginRelease(ctx, "shop", cluster.Release{})
			return err
		}},
		{"IssueToken", "copy", func() error {
			_, _, err := c.IssueToken(ctx, cluster.Token{Scope: cluster.ScopeRead})
			return err
		}},
	} {
		store.waits = nil
		store.writeErr = errors.New("disk full")
		ErrorContains(t, test.write(), "disk full")
		Equal(t, test.name+": waits after a failed write", len(store.waits), 0)

		store.writeErr = nil
		store.copyErr = errors.New("no second node")
		err := test.write()
		Equal(t, test.name+": waits", strings.Join(store.waits, " "), test.waits)
		Equal(t, test.name+": fails without a copy", errors.Is(err, store.copyErr), strings.HasSuffix(test.waits, "copy"))
	}
}

func TestABadRecordCountsAsDeleted(t *testing.T) {
	c, _ := newCatalog(t)
	Check(t, c.SetAdminToken("disk", "secret"))
	ErrorContains(t, c.Apply("token/disk", []byte("\x01{}")), "not a SHA-256")
	Equal(t, "the older value is valid", isValid(c, "secret"), false)

	ErrorContains(t, c.Apply("domain/not a host", []byte("\x01{}")), "not a host name")
	ErrorContains(t, c.Apply("domain/a.example", []byte("\x02{}")), "format 2")
	Equal(t, "domains", len(c.Domains()), 0)
	Equal(t, "the error for an app's record", c.Apply("app/shop", []byte("\x01{}")), record.ErrUnknownKind)
}

func TestDeletingAnAppsRecordsLeavesOtherAppsAlone(t *testing.T) {
	c, store := newCatalog(t)
	tokenSecrets := map[string]string{}
	for _, app := range []string{"shop", "shop-2"} {
		Check(t, c.SetSecrets(t.Context(), app, map[string]*string{"A": new("1"), "B": new("2")}))
		Check(t, c.SetSecrets(t.Context(), app, map[string]*string{"B": nil}))
		deploy(t, c, app, cluster.ReleaseComplete)
		_, tokenSecrets[app] = issue(t, c, cluster.Token{Scope: cluster.ScopeDeploy, App: app})
	}
	Check(t, c.DeleteAppRecords("shop"))
	Equal(t, "secret records", strings.Join(store.names("secret"), " "), "shop-2/- shop-2/A")
	for app, want := range map[string]int{"shop": 0, "shop-2": 1} {
		Equal(t, app+": releases", len(c.Releases(app)), want)
		Equal(t, app+": the latest release", store.latestRelease[app], want)
		Equal(t, app+": the token is valid", isValid(c, tokenSecrets[app]), want == 1)
	}
}
