package gossip

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/hostlog"
	"rouse/internal/model/machine"
)

// A node keeps a copy of each other node's log on disk, so that after a restart it
// still knows of the machines on a host that is down. Any earlier state of a log
// is a valid start, so a copy is written late, is not synced, and is dropped if
// it is damaged. A file is a delta as on the wire, and then its CRC-32.

func (c *Cluster) cacheDir() string { return filepath.Join(c.opts.Dir, "heard") }

// applyOwnedLocked takes a change from the logs. Only one to what exists is worth
// a new copy: states change all the time.
func (c *Cluster) applyOwnedLocked(origin, key string, value []byte) {
	c.directory.Put(origin, key, value)
	if kind, _, _ := strings.Cut(key, "/"); origin != c.self.Name && (kind == directory.KindNode || kind == directory.KindSpec) {
		c.staleCaches[origin] = true
	}
}

func (c *Cluster) loadCache() {
	files, _ := os.ReadDir(c.cacheDir()) // there is none at first
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range files {
		path := filepath.Join(c.cacheDir(), file.Name())
		if delta, err := readCached(path); err == nil && delta.Position.Origin == file.Name() {
			c.logs.ApplyDelta(delta, time.Now())
		} else {
			os.Remove(path)
		}
	}
	clear(c.staleCaches)
}

func readCached(path string) (delta hostlog.Delta, err error) {
	data, err := os.ReadFile(path)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return delta, errors.Join(err, errors.New("the copy is damaged"))
	}
	decoder, err := newStreamDecoder(bytes.NewReader(data[:end]))
	if err == nil {
		err = decoder.Decode(&delta)
	}
	return delta, err
}

// saveCache writes the copies that are out of date.
func (c *Cluster) saveCache() (failures error) {
	c.mu.Lock()
	var deltas []hostlog.Delta
	for origin := range c.staleCaches {
		if machine.CheckName("", origin) == nil { // it becomes a file's name
			deltas = append(deltas, c.logs.FullDelta(origin))
		}
	}
	clear(c.staleCaches)
	c.mu.Unlock()
	for _, delta := range deltas {
		if err := c.writeCached(delta); err != nil {
			failures = err
			c.mu.Lock()
			c.staleCaches[delta.Position.Origin] = true
			c.mu.Unlock()
		}
	}
	return failures
}

func (c *Cluster) writeCached(delta hostlog.Delta) error {
	var data bytes.Buffer
	encoder, err := newStreamEncoder(&data)
	if err := errors.Join(err, encoder.Encode(&delta), os.MkdirAll(c.cacheDir(), 0o700)); err != nil {
		return err
	}
	path := filepath.Join(c.cacheDir(), delta.Position.Origin)
	if err := os.WriteFile(path+".new", binary.BigEndian.AppendUint32(data.Bytes(), crc32.ChecksumIEEE(data.Bytes())), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
