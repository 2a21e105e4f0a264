// Package catalog keeps what owners and operators store in the cluster: API tokens, secrets,
// releases, domains with their certificates, and the keys that seal the confidential values.
//
// The catalog knows what these records mean, and nothing of how they are replicated. It
// writes through a Store, and the Store passes every change, made on any node, to Apply. Reads
// come from the decoded records in memory, and never wait for the disk or the network.
package catalog

import (
	"context"
	"sync"

	"rouse/gossip/internal/record"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

// The kinds of record in the catalog, each with the form of its records' names.
const (
	kindToken       = "token"       // TOKEN_ID
	kindDataKey     = "datakey"     // DATA_KEY_ID/CLUSTER_KEY_FINGERPRINT
	kindSecret      = "secret"      // APP/NAME
	kindRelease     = "release"     // APP/RELEASE_ID
	kindDomain      = "domain"      // HOSTNAME
	kindIssuance    = "issuance"    // HOSTNAME
	kindCertificate = "certificate" // HOSTNAME
	kindACME        = "acme"        // any name that the ACME client chooses
)

// Store replicates records to every node. For each key, the last writer wins.
type Store interface {
	// Write stores all of the records or none. A nil value deletes its key. When Write returns,
	// the records are on this node's disk and have been passed to Catalog.Apply.
	Write(records map[string][]byte) error
	// Notify returns once this node's routing reflects every write so far.
	Notify()
	// AwaitCopy returns once a second node has this node's writes on disk, or at once if no
	// other node is alive. After an error, the writes still stand and still spread.
	AwaitCopy(ctx context.Context) error
	// AwaitNodes waits for each wanted node to have this node's writes on disk, and returns
	// the names of the nodes that did not confirm it.
	AwaitNodes(ctx context.Context, wanted func(cluster.Member) bool) (unconfirmed []string)
}

// Options configures a Catalog.
type Options struct {
	Store Store
	// Node is this node's name.
	Node string
	// Key is the cluster key, which wraps the data keys.
	Key *peer.Key
	// OnRelease is called from Apply after each change to an app's releases, with what Releases returns.
	OnRelease func(app string, releases []cluster.Release)
}

// Catalog is one node's copy of the catalog. It is safe for concurrent use.
type Catalog struct {
	opts Options

	// updateMu is held while a change to secrets or releases is computed from the current
	// records and written, so that two changes on this node never get the same version.
	updateMu sync.Mutex

	mu           sync.RWMutex // guards the fields below; never held during a call to the Store
	tokens       map[string]*tokenRecord
	tokensByHash map[tokenHash][]string // token ids; several nodes may have the same admin secret
	dataKeys     map[string]*wrappedKey
	secrets      appRecords[machine.Secret]
	releases     appRecords[cluster.Release]
	domains      map[string]*cluster.Domain
	hostnames    map[string][]string // of the domains, by app, sorted
	issuances    map[string]*cluster.Issuance
	certificates map[string]*cluster.Certificate
	acme         map[string]*[]byte
	// changedDomains collects host names for TakeChangedDomains.
	changedDomains map[string]bool
}

// New returns an empty Catalog.
func New(opts Options) *Catalog {
	return &Catalog{
		opts:           opts,
		tokens:         map[string]*tokenRecord{},
		tokensByHash:   map[tokenHash][]string{},
		dataKeys:       map[string]*wrappedKey{},
		secrets:        appRecords[machine.Secret]{},
		releases:       appRecords[cluster.Release]{},
		domains:        map[string]*cluster.Domain{},
		hostnames:      map[string][]string{},
		issuances:      map[string]*cluster.Issuance{},
		certificates:   map[string]*cluster.Certificate{},
		acme:           map[string]*[]byte{},
		changedDomains: map[string]bool{},
	}
}

// Apply takes a record's newest value, which is nil for a deletion. Calls must not overlap.
// It returns record.ErrUnknownKind for a record that is not the catalog's. After any other
// error, the record counts as deleted.
func (c *Catalog) Apply(key string, value []byte) error {
	kind, name := record.SplitKey(key)
	err := c.decode(kind, name, value)
	if kind == kindRelease {
		app, _ := splitAppName(name)
		c.opts.OnRelease(app, c.Releases(app))
	}
	return err
}

func (c *Catalog) decode(kind, name string, value []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch kind {
	case kindToken:
		return c.decodeTokenLocked(name, value)
	case kindDataKey:
		// A new data key may make the private key of any domain's certificate readable.
		for hostname := range c.domains {
			c.changedDomains[hostname] = true
		}
		return record.DecodeInto(c.dataKeys, name, value, nil)
	case kindSecret:
		return c.secrets.decode(name, value)
	case kindRelease:
		return c.releases.decode(name, value)
	case kindDomain:
		c.changedDomains[name] = true
		return c.decodeDomainLocked(name, value)
	case kindIssuance:
		c.changedDomains[name] = true
		return record.DecodeInto(c.issuances, name, value, nil)
	case kindCertificate:
		c.changedDomains[name] = true
		return record.DecodeInto(c.certificates, name, value, nil)
	case kindACME:
		return record.DecodeInto(c.acme, name, value, nil)
	}
	return record.ErrUnknownKind
}

func (c *Catalog) put(key string, value []byte) error {
	return c.opts.Store.Write(map[string][]byte{key: value})
}

func (c *Catalog) delete(key string) error { return c.put(key, nil) }

// publish follows a write that affects routing. It makes the write take effect on this node,
// and then waits for a second node to store it.
func (c *Catalog) publish(ctx context.Context) error {
	c.opts.Store.Notify()
	return c.opts.Store.AwaitCopy(ctx)
}
