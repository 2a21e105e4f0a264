// Package journal is a host's durable, append-only record of its machines and volumes. Each
// entry belongs to one id, which is a machine's or a volume's, and to one stream. Entries are
// never rewritten. The append that takes a stream past its bound also drops the stream's oldest
// entries, so the journal's size follows the number of machines, not their age.
package journal

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"

	"rouse/internal/base/boltfile"
)

var format = boltfile.Format{Version: 1, Bucket: []byte("log")}

// Journal is an open journal. It is safe for concurrent use.
type Journal struct {
	db    *bolt.DB
	group commitGroup
}

// Open opens or creates the journal at path. A damaged journal is refused.
func Open(path string) (*Journal, error) {
	db, err := boltfile.Open(path, format)
	if err != nil {
		return nil, err
	}
	return &Journal{db: db}, nil
}

// Close releases the file.
func (j *Journal) Close() error { return j.db.Close() }

// Verify says why Open would refuse the journal at path, or that there is no file.
func Verify(path string) error { return boltfile.Verify(path, format) }

// Reserve sets disk space aside, so that the journal can be written on a full disk.
func (j *Journal) Reserve() error { return boltfile.Reserve(j.db) }

// Snapshot returns a copy of the file.
func (j *Journal) Snapshot() ([]byte, error) { return boltfile.Snapshot(j.db) }

// Bytes returns how much of its file the journal has ever needed.
func (j *Journal) Bytes() (size int64) {
	_ = j.db.View(func(tx *bolt.Tx) error { // this fails only once the journal is closed
		size = tx.Size()
		return nil
	})
	return size
}

// Change is one part of a commit.
type Change func(bucket *bolt.Bucket) error

// Commit applies all the changes or none, and returns once they are on disk.
func (j *Journal) Commit(changes ...Change) error {
	err := j.group.commit(changes, func(batch []Change) error {
		return j.db.Update(func(tx *bolt.Tx) error {
			bucket := tx.Bucket(format.Bucket)
			for _, change := range batch {
				if err := change(bucket); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", j.db.Path(), err)
	}
	return nil
}

// IDs returns every id that has entries.
func (j *Journal) IDs() (ids []string, err error) {
	err = j.db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(format.Bucket).Cursor()
		key, _ := cursor.First()
		for key != nil {
			id, _, _ := bytes.Cut(key, []byte{separator})
			ids = append(ids, string(id))
			key, _ = cursor.Seek(append(slices.Clone(id), separator+1)) // past this id's keys
		}
		return nil
	})
	return ids, err
}

// Forget drops every entry of an id.
func Forget(id string) Change {
	return func(bucket *bolt.Bucket) error {
		return deleteAll(bucket, keysUnder(bucket, append([]byte(id), separator)))
	}
}

// A key is the id, the separator, the stream's tag and a big-endian
// sequence number, so one commit for one machine touches neighbouring pages.
const separator = '/'

// Stream is one kind of entry.
type Stream[T any] struct {
	// Tag tells the streams apart on disk.
	Tag byte
	// Keep is how many of the newest entries stay, for each id.
	Keep int
}

func (s Stream[T]) prefix(id string) []byte { return append([]byte(id), separator, s.Tag) }

// Append adds entry to the stream of an id.
func (s Stream[T]) Append(id string, entry T) Change {
	return func(bucket *bolt.Bucket) error {
		sequence, err := bucket.NextSequence()
		if err != nil {
			return err
		}
		key := binary.BigEndian.AppendUint64(s.prefix(id), sequence)
		record, err := boltfile.Seal(key, entry)
		if err != nil {
			return err
		}
		if err := bucket.Put(key, record); err != nil {
			return err
		}
		keys := keysUnder(bucket, s.prefix(id))
		return deleteAll(bucket, keys[:max(0, len(keys)-s.Keep)])
	}
}

// Newest returns up to limit of an id's entries, newest first.
func (s Stream[T]) Newest(j *Journal, id string, limit int) (entries []T, err error) {
	err = j.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(format.Bucket)
		for _, key := range slices.Backward(keysUnder(bucket, s.prefix(id))) {
			if len(entries) == limit {
				break
			}
			entry, err := boltfile.Unseal[T](key, bucket.Get(key))
			if err != nil {
				return err
			}
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

// Latest returns an id's newest entry, if the stream has any.
func (s Stream[T]) Latest(j *Journal, id string) (entry T, found bool, err error) {
	entries, err := s.Newest(j, id, 1)
	if len(entries) == 0 {
		return entry, false, err
	}
	return entries[0], true, nil
}

// keysUnder returns the keys with a prefix, in order. They are valid until the transaction ends.
func keysUnder(bucket *bolt.Bucket, prefix []byte) (keys [][]byte) {
	cursor := bucket.Cursor()
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
		keys = append(keys, key)
	}
	return keys
}

func deleteAll(bucket *bolt.Bucket, keys [][]byte) error {
	for _, key := range keys {
		if err := bucket.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
