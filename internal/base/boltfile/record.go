package boltfile

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
)

// A record is a version byte, a CRC-32C of its key and payload, and a JSON
// payload. bbolt checksums only its two meta pages.
const (
	recordVersion = 1
	recordHeader  = 5
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, payload)
}

// Seal encodes value as the record for key.
func Seal[T any](key []byte, value T) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	record := append(make([]byte, 0, recordHeader+len(data)), recordVersion)
	record = binary.BigEndian.AppendUint32(record, checksum(key, data))
	return append(record, data...), nil
}

// Unseal decodes the record stored at key.
func Unseal[T any](key, record []byte) (T, error) {
	var value T
	data, err := payload(key, record)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("record %q: %w", key, err)
	}
	return value, nil
}

func payload(key, record []byte) ([]byte, error) {
	if len(record) < recordHeader || record[0] != recordVersion ||
		binary.BigEndian.Uint32(record[1:]) != checksum(key, record[recordHeader:]) {
		return nil, fmt.Errorf("record %q fails its checksum", key)
	}
	return record[recordHeader:], nil
}
