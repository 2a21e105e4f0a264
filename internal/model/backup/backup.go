// Package backup is the file that `rouse backup` writes: a line with its format, and then a
// gzipped tar archive of about.json and some files of a node's directory.
package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
)

const (
	format    = 1
	firstLine = "rouse-backup %d\n"
	aboutName = "about.json"
	// maxBytes bounds what a backup unpacks to, since that is held in memory.
	maxBytes = 4 << 30
)

// The files in a backup. Only a node that has run without a cluster key has a SealKey.
const (
	Journal = "machines.db"
	Records = "cluster.db"
	SealKey = "seal.key"
)

// Backup is one node's state at one time.
type Backup struct {
	Node    string            `json:"node"`
	Disk    string            `json:"disk"`
	Region  string            `json:"region"`
	Release string            `json:"release"`
	TakenAt time.Time         `json:"taken_at"`
	Files   map[string][]byte `json:"-"`
}

// Write writes the backup as a file.
func (b *Backup) Write(w io.Writer) error {
	files := maps.Clone(b.Files)
	about, err := json.Marshal(b)
	files[aboutName] = about
	if err == nil {
		_, err = fmt.Fprintf(w, firstLine, format)
	}
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(files[name])), ModTime: b.TakenAt})
		}
		if err == nil {
			_, err = archive.Write(files[name])
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), zipped.Close())
}

var errTooLarge = fmt.Errorf("it unpacks to more than %d GiB", maxBytes>>30)

// Read refuses a backup that is newer than this release, damaged or cut short.
func Read(r io.Reader) (*Backup, error) {
	var found int
	buffered := bufio.NewReader(r)
	line, _ := buffered.ReadSlice('\n')
	if _, err := fmt.Sscanf(string(line), firstLine, &found); err != nil {
		return nil, errors.New("it is not what `rouse backup` writes")
	}
	if found > format {
		return nil, fmt.Errorf("it has format %d and this release reads up to %d: run a newer release", found, format)
	}
	files, err := unpack(buffered)
	if errors.Is(err, errTooLarge) {
		return nil, err
	}
	b := &Backup{Files: files}
	if err == nil && (json.Unmarshal(files[aboutName], b) != nil || files[Journal] == nil || files[Records] == nil) {
		err = errors.New("a file is missing")
	}
	delete(files, aboutName)
	if err != nil {
		return nil, fmt.Errorf("it is damaged, or cut short: %w", err)
	}
	return b, nil
}

func unpack(r io.Reader) (map[string][]byte, error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	bounded := &io.LimitedReader{R: unzipped, N: maxBytes}
	for archive := tar.NewReader(bounded); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, bounded) // gzip's checksum is at its end
			return files, err
		}
		if err != nil {
			return nil, err
		}
		if !slices.Contains([]string{aboutName, Journal, Records, SealKey}, header.Name) {
			return nil, fmt.Errorf("it has a file named %q", header.Name)
		}
		if header.Size >= bounded.N {
			return nil, errTooLarge
		}
		var content bytes.Buffer
		if _, err := content.ReadFrom(archive); err != nil {
			return nil, err
		}
		files[header.Name] = content.Bytes()
	}
}
