// Package journal is a host's durable, append-only log. Entries belong to one
// machine and one stream, and are never rewritten. The append that takes a
// stream past its bound also drops its oldest entries, so the log's size
// follows the number of machines, not their age.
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

// Journal is an open log. It is safe for concurrent use.
type Journal struct {
	db    *bolt.DB
	group commitGroup
}

// Open opens or creates the log at path. A damaged log is refused.
func Open(path string) (*Journal, error) {
	db, err := boltfile.Open(path, format)
	if err != nil {
		return nil, err
	}
	return &Journal{db: db}, nil
}

// Close releases the file.
func (j *Journal) Close() error { return j.db.Close() }

// Verify says why Open would refuse the log at path, or that there is none.
func Verify(path string) error { return boltfile.Verify(path, format) }

// Snapshot returns a copy of the file.
func (j *Journal) Snapshot() ([]byte, error) { return boltfile.Snapshot(j.db) }

// Bytes returns how much of its file the log has ever needed.
func (j *Journal) Bytes() (size int64) {
	_ = j.db.View(func(tx *bolt.Tx) error { size = tx.Size(); return nil }) // fails only once it is closed
	return size
}

// Change is one part of a commit.
type Change func(log *bolt.Bucket) error

// Commit applies all the changes or none, and returns once they are on disk.
func (j *Journal) Commit(changes ...Change) error {
	err := j.group.commit(changes, func(batch []Change) error {
		return j.db.Update(func(tx *bolt.Tx) error {
			log := tx.Bucket(format.Bucket)
			for _, change := range batch {
				if err := change(log); err != nil {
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

// IDs returns the id of every machine that has entries.
func (j *Journal) IDs() (ids []string, err error) {
	err = j.db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(format.Bucket).Cursor()
		for key, _ := cursor.First(); key != nil; {
			id, _, _ := bytes.Cut(key, []byte{separator})
			ids = append(ids, string(id))
			key, _ = cursor.Seek(append(slices.Clone(id), separator+1))
		}
		return nil
	})
	return ids, err
}

// Forget drops every entry of a machine.
func Forget(id string) Change {
	return func(log *bolt.Bucket) error {
		return deleteAll(log, keysUnder(log, append([]byte(id), separator)))
	}
}

// A key is the machine's id, the separator, the stream's tag and a big-endian
// sequence number, so one commit for one machine touches neighbouring pages.
const separator = '/'

// Stream is one kind of entry.
type Stream[T any] struct {
	// Tag tells the streams apart on disk.
	Tag byte
	// Keep is how many of a machine's newest entries stay.
	Keep int
}

func (s Stream[T]) prefix(id string) []byte { return append([]byte(id), separator, s.Tag) }

// Append adds entry to a machine's stream.
func (s Stream[T]) Append(id string, entry T) Change {
	return func(log *bolt.Bucket) error {
		sequence, err := log.NextSequence()
		if err != nil {
			return err
		}
		key := binary.BigEndian.AppendUint64(s.prefix(id), sequence)
		record, err := boltfile.Seal(key, entry)
		if err != nil {
			return err
		}
		if err := log.Put(key, record); err != nil {
			return err
		}
		keys := keysUnder(log, s.prefix(id))
		return deleteAll(log, keys[:max(0, len(keys)-s.Keep)])
	}
}

// Newest returns up to limit of a machine's entries, newest first.
func (s Stream[T]) Newest(j *Journal, id string, limit int) (entries []T, err error) {
	err = j.db.View(func(tx *bolt.Tx) error {
		log := tx.Bucket(format.Bucket)
		for _, key := range slices.Backward(keysUnder(log, s.prefix(id))) {
			if len(entries) == limit {
				break
			}
			entry, err := boltfile.Unseal[T](key, log.Get(key))
			if err != nil {
				return err
			}
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

// keysUnder returns keys that are valid until the transaction ends.
func keysUnder(log *bolt.Bucket, prefix []byte) (keys [][]byte) {
	cursor := log.Cursor()
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
		keys = append(keys, key)
	}
	return keys
}

func deleteAll(log *bolt.Bucket, keys [][]byte) error {
	for _, key := range keys {
		if err := log.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
