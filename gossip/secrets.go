package gossip

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/internal/model/machine"
)

// deletionMark is the name of the record that has the time of an app's latest deletion,
// so that its secrets' version never falls. No secret can have that name.
const deletionMark = "-"

// Secrets returns an app's secrets by name, and their version, which grows with each change.
func (c *Cluster) Secrets(app string) (secrets []machine.Secret, version int64) {
	secrets = c.directory.Secrets(app)
	for _, secret := range secrets {
		version = max(version, secret.UpdatedAt.UnixMilli())
	}
	return slices.DeleteFunc(secrets, func(s machine.Secret) bool { return s.Name == deletionMark }), version
}

// SetSecrets seals and stores some of an app's secrets, and deletes those with no value. It
// changes none unless all are valid, and returns once the live nodes have them.
func (c *Cluster) SetSecrets(ctx context.Context, app string, values map[string]*string) error {
	c.belonging.Lock()
	records, err := c.planSecrets(app, values)
	if err == nil {
		err = c.writeAllShared(records)
	}
	c.belonging.Unlock()
	if err != nil {
		return err
	}
	return c.spreadShared(ctx)
}

func (c *Cluster) planSecrets(app string, values map[string]*string) (map[string][]byte, error) {
	current, version := c.Secrets(app)
	at := time.UnixMilli(max(time.Now().UnixMilli(), version+1)).UTC()
	sizes := map[string]int{}
	records := map[string][]byte{}
	for _, secret := range current {
		sizes[secret.Name] = len(secret.Sealed)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		key := directory.Key(directory.KindSecret, app+"/"+name)
		if values[name] == nil {
			if _, known := sizes[name]; known {
				records[key], records[directory.Key(directory.KindSecret, app+"/"+deletionMark)] = nil, directory.Encode(machine.Secret{Name: deletionMark, UpdatedAt: at})
			}
			delete(sizes, name)
			continue
		}
		secret, err := c.sealSecret(app, name, *values[name])
		if err != nil {
			return nil, err
		}
		secret.UpdatedAt = at
		sizes[name], records[key] = len(secret.Sealed), directory.Encode(secret)
	}
	total := 0
	for _, size := range sizes {
		total += size
	}
	if len(sizes) > machine.MaxSecrets || total > machine.MaxSecretsBytes {
		return nil, machine.Errorf(machine.ErrInvalid, "%s would have %d secrets of %d KiB: the most are %d, and %d KiB",
			app, len(sizes), total>>10, machine.MaxSecrets, machine.MaxSecretsBytes>>10)
	}
	return records, nil
}

func (c *Cluster) sealSecret(app, name, value string) (secret machine.Secret, err error) {
	if err := machine.CheckSecret(name, value); err != nil {
		return secret, err
	}
	label := machine.SecretLabel(app, name)
	mac := hmac.New(sha256.New, c.opts.Key.Derive("secret digests")[0])
	mac.Write([]byte(label + "=" + value))
	secret.Name = name
	secret.Digest = hex.EncodeToString(mac.Sum(nil)[:8])
	secret.Sealed, err = c.Seal(label, []byte(value))
	return secret, err
}
