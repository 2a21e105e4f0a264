// Package store is what a node keeps on disk of its cluster: the shared records,
// and where to find the other nodes after a restart.
package store

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	bolt "go.etcd.io/bbolt"

	"rouse/gossip/internal/shared"
	"rouse/internal/base/boltfile"
)

var format = boltfile.Format{Version: 1, Bucket: []byte("cluster")}

const (
	recordPrefix  = "record/"
	progressKey   = "progress"
	membershipKey = "membership"
)

// Membership is a node's identity, and the addresses at which it last knew the other nodes.
type Membership struct {
	// DiskID is made with the file, and so differs after a disk is lost.
	DiskID string                    `json:"disk"`
	Name   string                    `json:"name"`
	Peers  map[string]netip.AddrPort `json:"peers"`
}

// Store is an open file.
type Store struct{ db *bolt.DB }

// Open opens or creates the file at path, and returns what it holds.
func Open(path string) (s *Store, records shared.Change, m Membership, err error) {
	db, err := boltfile.Open(path, format)
	if err != nil {
		return nil, records, m, err
	}
	err = db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(format.Bucket).ForEach(func(key, sealed []byte) (err error) {
			switch name := string(key); {
			case name == progressKey:
				records.Progress, err = boltfile.Unseal[shared.Progress](key, sealed)
			case name == membershipKey:
				m, err = boltfile.Unseal[Membership](key, sealed)
			case strings.HasPrefix(name, recordPrefix):
				var record shared.Record
				record, err = boltfile.Unseal[shared.Record](key, sealed)
				records.Put = append(records.Put, record)
			}
			return err
		})
	})
	if err != nil {
		return nil, records, m, fmt.Errorf("%s cannot be read, and was left untouched: %w", path, errors.Join(err, db.Close()))
	}
	return &Store{db}, records, m, nil
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }

// Verify returns the error with which Open would refuse the file at path, or that the file does not exist.
func Verify(path string) error { return boltfile.Verify(path, format) }

// Reserve sets disk space aside, so that the file can be written on a full disk.
func (s *Store) Reserve() error { return boltfile.Reserve(s.db) }

// Snapshot returns a copy of the file.
func (s *Store) Snapshot() ([]byte, error) { return boltfile.Snapshot(s.db) }

// Commit stores all of a change or none, and returns once it is on disk.
func (s *Store) Commit(c shared.Change) error {
	return s.update(func(bucket *bolt.Bucket) error {
		errs := []error{put(bucket, progressKey, c.Progress)}
		for _, key := range c.Drop {
			errs = append(errs, bucket.Delete([]byte(recordPrefix+key)))
		}
		for _, record := range c.Put {
			errs = append(errs, put(bucket, recordPrefix+record.Key, record))
		}
		return errors.Join(errs...)
	})
}

// SaveMembership stores m.
func (s *Store) SaveMembership(m Membership) error {
	return s.update(func(bucket *bolt.Bucket) error { return put(bucket, membershipKey, m) })
}

func (s *Store) update(change func(*bolt.Bucket) error) error {
	if err := s.db.Update(func(tx *bolt.Tx) error { return change(tx.Bucket(format.Bucket)) }); err != nil {
		return fmt.Errorf("write %s: %w", s.db.Path(), err)
	}
	return nil
}

func put[T any](bucket *bolt.Bucket, key string, value T) error {
	sealed, err := boltfile.Seal([]byte(key), value)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(key), sealed)
}
