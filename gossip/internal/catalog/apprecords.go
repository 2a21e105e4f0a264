package catalog

import (
	"cmp"
	"slices"
	"strings"

	"rouse/gossip/internal/record"
)

// appRecords indexes the records of one kind that belong to apps, by app and then by name.
type appRecords[T any] map[string]map[string]*T

// appKey returns the key of a record that belongs to an app.
func appKey(kind, app, name string) string { return record.Key(kind, app+"/"+name) }

func splitAppName(recordName string) (app, name string) {
	app, name, _ = strings.Cut(recordName, "/")
	return app, name
}

func (r appRecords[T]) decode(recordName string, value []byte) error {
	app, name := splitAppName(recordName)
	if r[app] == nil {
		r[app] = map[string]*T{}
	}
	err := record.DecodeInto(r[app], name, value, nil)
	if len(r[app]) == 0 {
		delete(r, app)
	}
	return err
}

// sorted returns copies of an app's records. The result is never nil, so it is a list in JSON.
func (r appRecords[T]) sorted(app string, compare func(a, b T) int) []T {
	values := []T{}
	for _, value := range r[app] {
		values = append(values, *value)
	}
	slices.SortFunc(values, compare)
	return values
}

// DeleteAppRecords deletes an app's tokens, secrets and releases, which a later app of the
// same name must not inherit. It does not wait for other nodes.
func (c *Catalog) DeleteAppRecords(app string) error {
	revokeErr := c.revokeMatching(func(t *tokenRecord) bool { return t.App == app })
	deletions := map[string][]byte{}
	for _, release := range c.Releases(app) {
		deletions[appKey(kindRelease, app, release.ID)] = nil
	}
	for _, secret := range c.secretRecords(app) {
		deletions[appKey(kindSecret, app, secret.Name)] = nil
	}
	deleteErr := c.opts.Store.Write(deletions)
	return cmp.Or(revokeErr, deleteErr)
}
