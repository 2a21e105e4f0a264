package gossip

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"rouse/gossip/internal/directory"
	"rouse/gossip/internal/hostlog"
	"rouse/gossip/internal/record"
	"rouse/internal/base/durable"
	"rouse/internal/model/machine"
)

// A node caches each other node's log on disk, so that after a restart it still knows of the
// machines on a host that is down. Repair can start from any earlier state of a log. So a cache
// file is written late, and is deleted if it is damaged. The file holds a full
// delta, encoded as on the wire, and then its CRC-32.

func (c *Cluster) cacheDir() string { return filepath.Join(c.opts.Dir, "heard") }

// applyOwnedLocked is called by c.logs for each change to any log. Only a change to a node's
// record or to a spec makes the cache stale, because conditions and loads change all the time.
func (c *Cluster) applyOwnedLocked(origin, key string, value []byte) {
	c.directory.Put(origin, key, value)
	kind, _ := record.SplitKey(key)
	if origin != c.self.Name && (kind == directory.KindNode || kind == directory.KindSpec) {
		c.staleCaches[origin] = true
	}
}

func (c *Cluster) loadCache() {
	c.catchingUp.Store(c.Joined())
	files, _ := os.ReadDir(c.cacheDir()) // a new node has no such directory
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range files {
		path := filepath.Join(c.cacheDir(), file.Name())
		delta, err := readCacheFile(path)
		if err != nil || delta.Position.Origin != file.Name() {
			os.Remove(path)
			continue
		}
		c.logs.ApplyDelta(delta, time.Now())
	}
	clear(c.staleCaches)
}

func readCacheFile(path string) (delta hostlog.Delta, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return delta, err
	}
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return delta, errors.New("the file is damaged")
	}
	decoder, err := newStreamDecoder(bytes.NewReader(data[:end]))
	if err != nil {
		return delta, err
	}
	err = decoder.Decode(&delta)
	return delta, err
}

// saveCache writes the cache files that are stale. A file that cannot be written stays stale.
func (c *Cluster) saveCache() (lastErr error) {
	for _, delta := range c.takeStaleLogs() {
		if err := c.writeCacheFile(delta); err != nil {
			lastErr = err
			c.mu.Lock()
			c.staleCaches[delta.Position.Origin] = true
			c.mu.Unlock()
		}
	}
	return lastErr
}

func (c *Cluster) takeStaleLogs() (deltas []hostlog.Delta) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for origin := range c.staleCaches {
		if machine.CheckName("", origin) == nil { // the origin becomes a file's name
			deltas = append(deltas, c.logs.FullDelta(origin))
		}
	}
	clear(c.staleCaches)
	return deltas
}

func (c *Cluster) writeCacheFile(delta hostlog.Delta) error {
	var encoded bytes.Buffer
	encoder, err := newStreamEncoder(&encoded)
	if err != nil {
		return err
	}
	if err := encoder.Encode(&delta); err != nil {
		return err
	}
	data := binary.BigEndian.AppendUint32(encoded.Bytes(), crc32.ChecksumIEEE(encoded.Bytes()))
	if err := durable.Mkdir(c.cacheDir()); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(c.cacheDir(), delta.Position.Origin), data)
}
