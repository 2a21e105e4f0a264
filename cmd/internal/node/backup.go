package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"rouse/gossip"
	"rouse/hostd"
	"rouse/internal/base/boltfile"
	"rouse/internal/base/durable"
	"rouse/internal/model/backup"
)

// backUp copies the cluster's records after the journal, so that they hold the key to every secret in the journal.
func (n *Node) backUp() (*backup.Backup, error) {
	b := &backup.Backup{
		Node:    n.self.Name,
		Disk:    n.fleet.Disk(),
		Region:  n.self.Region,
		Release: n.self.Release,
		TakenAt: time.Now().UTC(),
		Files:   map[string][]byte{},
	}
	var logErr, recordsErr error
	b.Files[backup.Journal], logErr = n.fleet.Host.SnapshotLog()
	b.Files[backup.Records], recordsErr = n.fleet.SnapshotRecords()
	key, err := os.ReadFile(filepath.Join(n.config.Dir, backup.SealKey))
	if err == nil {
		b.Files[backup.SealKey] = key
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return b, errors.Join(logErr, recordsErr, err)
}

// Restore copies from a backup each file that is missing or damaged in a node's directory, and
// tells say of each step. It overwrites nothing, and is safe to repeat.
func Restore(ctx context.Context, b *backup.Backup, dir string, say func(string)) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	lock, err := lockDirectory(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := checkOwner(b, dir); err != nil {
		return err
	}
	outcome := errors.New("nothing was restored: to go back to the backup's copy of a sound file, move that away first")
	for _, file := range []struct {
		name  string
		check func(path string) error
	}{{backup.SealKey, checkSealKey}, {backup.Records, gossip.CheckRecords}, {backup.Journal, hostd.CheckLog}} {
		path := filepath.Join(dir, file.name)
		state := file.check(path)
		switch {
		case b.Files[file.name] == nil:
		case state == nil:
			say(file.name + " is sound, and was kept")
		case !errors.Is(state, fs.ErrNotExist) && !errors.Is(state, boltfile.ErrDamaged):
			return state
		default:
			if err := restoreFile(ctx, b.Files[file.name], path, file.check, say); err != nil {
				return fmt.Errorf("restore %s: %w", path, err)
			}
			say(file.name + " was restored")
			outcome = nil
		}
	}
	return outcome
}

// checkOwner refuses another node's directory. It also refuses a directory in which a start of
// the node has made new files in place of lost ones, since those would pass for sound.
func checkOwner(b *backup.Backup, dir string) error {
	const advice = "%s has been made anew since the backup: move it away, and run this again"
	records := filepath.Join(dir, backup.Records)
	keyPath := filepath.Join(dir, backup.SealKey)
	if gossip.CheckRecords(records) == nil {
		name, disk, err := gossip.OwnerOf(records)
		switch {
		case err != nil:
			return err
		case disk == b.Disk: // a node that stands alone may have been renamed
		case name != b.Node:
			return fmt.Errorf("the backup is of node %s, and %s belongs to %s", b.Node, dir, name)
		default:
			return fmt.Errorf(advice+". If the whole disk was lost, move all of %s away", records, dir)
		}
	}
	key, _ := os.ReadFile(keyPath)
	if checkSealKey(keyPath) == nil && b.Files[backup.SealKey] != nil && !bytes.Equal(key, b.Files[backup.SealKey]) {
		return fmt.Errorf(advice, keyPath)
	}
	return nil
}

func restoreFile(ctx context.Context, content []byte, path string, check func(string) error, say func(string)) error {
	staged := path + ".restoring"
	defer os.Remove(staged)
	if err := durable.WriteFile(staged, content); err != nil {
		return err
	}
	if err := check(staged); err != nil {
		return fmt.Errorf("the backup's copy is of no use: %w", err)
	}
	if filepath.Base(path) == backup.Journal {
		notes, err := hostd.AdaptLog(ctx, staged, filepath.Dir(path))
		for _, note := range notes {
			say(note)
		}
		if err != nil {
			return err
		}
	}
	aside := path + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	if err := os.Rename(path, aside); err == nil {
		say("the damaged file is now at " + aside)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.Rename(staged, path)
}

// lockDirectory makes the node's directory, and keeps a second node or a restore out of it.
func lockDirectory(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the node's directory (--dir): %w", err)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// A child of a node that was just killed has a copy of the lock until its exec.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return lock, nil // on a file system without such locks, the files have their own
		}
		if time.Now().After(deadline) {
			lock.Close()
			return nil, fmt.Errorf("%s is in use by another process: stop that node first", dir)
		}
	}
}
