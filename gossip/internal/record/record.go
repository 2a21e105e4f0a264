// Package record is the format of the records that gossip replicates. A key is the record's
// kind, a slash and a name. A value is a version byte and JSON. An empty value is a deletion.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const valueVersion = 1

// ErrUnknownKind is the error for a record of a kind that only another version of Rouse reads.
var ErrUnknownKind = errors.New("this release does not know its kind")

// Key returns the key of a record.
func Key(kind, name string) string { return kind + "/" + name }

// SplitKey is the inverse of Key. The name may contain further slashes.
func SplitKey(key string) (kind, name string) {
	kind, name, _ = strings.Cut(key, "/")
	return kind, name
}

// Encode returns the value of a record.
func Encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		return []byte{valueVersion} // every node will report this as a bad record
	}
	return append([]byte{valueVersion}, data...)
}

// Decode is the inverse of Encode. It returns nil for a deletion, and with every error.
// check, if not nil, may reject the decoded value or fill in fields of it.
func Decode[T any](value []byte, check func(*T) error) (*T, error) {
	if len(value) == 0 {
		return nil, nil
	}
	if value[0] != valueVersion {
		return nil, fmt.Errorf("it has format %d, and this release reads %d", value[0], valueVersion)
	}
	decoded := new(T)
	err := json.Unmarshal(value[1:], decoded)
	if err == nil && check != nil {
		err = check(decoded)
	}
	if err != nil {
		return nil, err
	}
	return decoded, nil
}

// DecodeInto decodes a value into index[name]. A deletion removes the entry. So does a value
// that cannot be decoded, because the older value is no longer true.
func DecodeInto[T any](index map[string]*T, name string, value []byte, check func(*T) error) error {
	decoded, err := Decode(value, check)
	if decoded == nil {
		delete(index, name)
		return err
	}
	index[name] = decoded
	return nil
}
