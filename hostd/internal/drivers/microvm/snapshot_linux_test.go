package microvm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "rouse/internal/lab/testenv"
)

func TestASnapshotWhoseFilesChangedIsRefused(t *testing.T) {
	for name, damage := range map[string]func(dir string) error{
		"other state": func(dir string) error { return os.WriteFile(filepath.Join(dir, stateFile), []byte("STATE"), 0o600) },
		"no state":    func(dir string) error { return os.Remove(filepath.Join(dir, stateFile)) },
		"less memory": func(dir string) error { return os.Truncate(filepath.Join(dir, memoryFile), 1) },
		"memory that was written to": func(dir string) error {
			return os.Chtimes(filepath.Join(dir, memoryFile), time.Time{}, time.Now().Add(time.Hour))
		},
	} {
		p := newProcess(t, "")
		WriteFiles(t, p.dir, map[string]string{stateFile: "state", memoryFile: "memory"})
		written, err := fingerprintOf(p.dir)
		Check(t, err)
		Check(t, (snapshot{Version: snapshotVersion, Fingerprint: written}).check(p.dir))
		ErrorContains(t, (snapshot{Version: snapshotVersion + 1, Fingerprint: written}).check(p.dir), "format 3")

		Check(t, damage(p.dir))
		if (snapshot{Version: snapshotVersion, Fingerprint: written}).check(p.dir) == nil {
			t.Errorf("a snapshot with %s was accepted", name)
		}
	}
}

func createFile(t *testing.T, dir, name string) *os.File {
	file, err := os.Create(filepath.Join(dir, name))
	Check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestCopiedMemoryIsWholeAndSparse(t *testing.T) {
	p := newProcess(t, "")
	memory := make([]byte, 16<<20)
	copy(memory[chunk-2:], "across two chunks")
	memory[len(memory)-1] = 1
	from := createFile(t, p.dir, "from")
	_, err := from.Write(memory)
	Check(t, err)

	to := createFile(t, p.dir, "to")
	Check(t, p.copyOut(t.Context(), to, from))
	copied, err := io.ReadAll(to)
	Check(t, err)
	Equal(t, "the copy equals the memory", bytes.Equal(copied, memory), true)
	var info syscall.Stat_t
	Check(t, syscall.Fstat(int(to.Fd()), &info))
	if used := info.Blocks * 512; used > 1<<20 {
		t.Errorf("memory that is nearly all zero takes %d bytes of disk", used)
	}
}

func TestWritingMemoryKeepsToItsRateAndCanBeCancelled(t *testing.T) {
	p := newProcess(t, "")
	p.SnapshotMBps = 2
	memory := createFile(t, p.dir, memoryFile)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		began := time.Now()
		var chunks []time.Duration
		err := p.writeOut(ctx, memory, func(int64) error {
			chunks = append(chunks, time.Since(began))
			return nil
		})
		ErrorContains(t, err, "deadline exceeded")
		Equal(t, "when each 4 MB was written", fmt.Sprint(chunks), "[0s 2s 4s]")
		Equal(t, "when it gave up", time.Since(began), 5*time.Second)
	})
}
