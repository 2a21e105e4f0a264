// Package boltfile opens bbolt files that can be trusted. A file is created
// whole or not at all, carries a format version, and is checked before it is
// opened for writing, so a damaged or newer file is refused and left untouched.
package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"rouse/internal/base/durable"
)

var (
	metaBucket = []byte("meta")
	formatKey  = []byte("format")
)

// Format describes one kind of file.
type Format struct {
	Version int
	// Bucket holds the records; each is written with Seal.
	Bucket []byte
}

// Open opens the file at path, creating it if there is none.
func Open(path string, format Format) (*bolt.DB, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path, format)
	}
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	if err := Verify(path, format); err != nil {
		return nil, err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, FreelistType: bolt.FreelistMapType})
	if err == nil {
		_ = Reserve(db) // a full disk must not keep a node from starting, and the owner's next call reports it
	}
	return db, err
}

// reserveBytes is how far a file can grow on a full disk.
const reserveBytes = 8 << 20

// Reserve sets space aside for the file's growth. Its owner calls it again now and then.
func Reserve(db *bolt.DB) error {
	return db.View(func(tx *bolt.Tx) error { return durable.Reserve(db.Path(), tx.Size()+reserveBytes) })
}

// ErrDamaged is the kind of error for a file that only a backup can replace.
var ErrDamaged = errors.New("is damaged")

// Verify reads the whole file at path, and says why Open would refuse it.
func Verify(path string, format Format) error {
	var newer *newerFormatError
	switch err := checkFile(path, format); {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s is in use by another process", path)
	case errors.As(err, &newer), errors.Is(err, fs.ErrPermission), errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("open %s: %w", path, err)
	case err != nil:
		return fmt.Errorf("%s %w and was left untouched (%w): see `rouse restore --help`", path, ErrDamaged, err)
	}
	return nil
}

// Snapshot returns the file as of one commit. It is in memory so that no slow reader keeps
// the transaction open, which would hold up a writer that has to grow the file.
func Snapshot(db *bolt.DB) ([]byte, error) {
	var file bytes.Buffer
	err := db.View(func(tx *bolt.Tx) error {
		file.Grow(int(tx.Size()))
		_, err := tx.WriteTo(&file)
		return err
	})
	return file.Bytes(), err
}

func create(path string, format Format) error {
	staging := path + ".new"
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	db, err := bolt.Open(staging, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		if _, err := tx.CreateBucket(format.Bucket); err != nil {
			return err
		}
		return meta.Put(formatKey, []byte(strconv.Itoa(format.Version)))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	return durable.Rename(staging, path)
}

type newerFormatError struct{ found, known int }

func (e *newerFormatError) Error() string {
	return fmt.Sprintf("it has format %d and this release reads up to %d: run a newer release", e.found, e.known)
}

// checkFile checks every page and record. bbolt answers a bad page with a panic or a
// memory fault, so both are turned into errors here.
func checkFile(path string, format Format) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("unreadable page: %v", r)
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return errors.New("the file is empty")
	}
	// Check would load the freelist in a goroutine where a fault is fatal.
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return errors.New("the file is cut short")
		}
		if err := verifyRecords(tx, format); err != nil {
			return err
		}
		var first error
		for err := range tx.Check() {
			if first == nil {
				first = err
			}
		}
		return first
	})
}

func verifyRecords(tx *bolt.Tx, format Format) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errors.New("it has no format version")
	}
	version, err := strconv.Atoi(string(meta.Get(formatKey)))
	if err != nil {
		return errors.New("its format version is unreadable")
	}
	if version > format.Version {
		return &newerFormatError{version, format.Version}
	}
	records := tx.Bucket(format.Bucket)
	if records == nil {
		return fmt.Errorf("bucket %q is missing", format.Bucket)
	}
	return records.ForEach(func(key, value []byte) error {
		_, err := payload(key, value)
		return err
	})
}
