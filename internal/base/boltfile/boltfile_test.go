package boltfile

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"

	. "rouse/internal/lab/testenv"
)

var testFormat = Format{Version: 1, Bucket: []byte("records")}

func createFilledFile(t *testing.T, format Format) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "test.db")
	db, err := Open(path, format)
	Check(t, err)
	Check(t, db.Update(func(tx *bolt.Tx) error {
		for i := range 500 {
			key := fmt.Append(nil, "key-", i)
			record, err := Seal(key, fmt.Sprint("value-", i))
			Check(t, err)
			Check(t, tx.Bucket(format.Bucket).Put(key, record))
		}
		return nil
	}))
	Check(t, db.Close())
	return path
}

func TestADamagedFileIsRefusedAndLeftAlone(t *testing.T) {
	pages := 2 * os.Getpagesize()
	for name, damage := range map[string]func([]byte) []byte{
		"emptied":   func([]byte) []byte { return nil },
		"cut short": func(b []byte) []byte { return b[:2*pages] },
		"not bbolt": func(b []byte) []byte { return bytes.Repeat([]byte("x"), len(b)) },
		"a value":   func(b []byte) []byte { return bytes.Replace(b, []byte("value-250"), []byte("value-251"), 1) },
		"a key":     func(b []byte) []byte { return bytes.Replace(b, []byte("key-499"), []byte("key-49:"), 1) },
		"the freelist": func(b []byte) []byte {
			for page := range slices.Chunk(b[pages:], os.Getpagesize()) {
				if page[8] == 0x10 { // its flags, and then its count
					page[10] = 0xf0
					page[11] = 0xff
				}
			}
			return b
		},
		"zeroed pages":  func(b []byte) []byte { clear(b[pages:]); return b },
		"garbage pages": func(b []byte) []byte { return append(b[:pages], bytes.Repeat([]byte{0xfe}, len(b)-pages)...) },
	} {
		t.Run(name, func(t *testing.T) {
			path := createFilledFile(t, testFormat)
			good, err := os.ReadFile(path)
			Check(t, err)
			damaged := damage(good)
			Check(t, os.WriteFile(path, damaged, 0o600))
			_, err = Open(path, testFormat)
			ErrorContains(t, err, path, "is damaged")
			after, err := os.ReadFile(path)
			Check(t, err)
			Equal(t, "untouched", bytes.Equal(after, damaged), true)
		})
	}
}

func TestANewerOrBusyFileIsRefused(t *testing.T) {
	newer := Format{Version: 2, Bucket: testFormat.Bucket}
	path := createFilledFile(t, newer)
	_, err := Open(path, testFormat)
	ErrorContains(t, err, "format 2", "newer release")

	db, err := Open(path, newer)
	Check(t, err)
	_, err = Open(path, newer)
	ErrorContains(t, err, "in use")
	Check(t, db.Close())
}
