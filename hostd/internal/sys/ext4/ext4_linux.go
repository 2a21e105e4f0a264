// Package ext4 makes the files that machines get as disks, and mounts them.
package ext4

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"rouse/hostd/internal/sys/prereq"
	"rouse/internal/base/durable"
)

// Blank describes an empty, writable disk.
type Blank struct {
	Label string
	Bytes int64
	// Dirs are the directories to make in the disk's root.
	Dirs []string
	// Reserve takes the space from the host at once, and not as it is written.
	Reserve bool
}

// Make creates the disk at path, whole or not at all.
func (b Blank) Make(ctx context.Context, path string) error {
	tree := path + ".tree"
	defer func() { _ = os.RemoveAll(tree) }()
	for _, dir := range b.Dirs {
		if err := cmp.Or(os.MkdirAll(filepath.Join(tree, dir), 0o755), os.Chmod(filepath.Join(tree, dir), 0o755)); err != nil {
			return err
		}
	}
	// A new file reads as zeros, so nothing in it needs clearing.
	return build(ctx, path, b.Bytes, b.Reserve, "-L", b.Label, "-d", tree, "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1")
}

// FromTree creates a disk at path, to be mounted read-only, with a copy of a tree.
func FromTree(ctx context.Context, path, label, tree string) error {
	const block, perFile = 4096, 2 * 4096 // for an inode, an entry and attributes
	var size, files int64 = 32 << 20, 1024
	if err := filepath.WalkDir(tree, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()/block*block + perFile
			files++
		}
		return err
	}); err != nil {
		return err
	}
	// Space that the disk does not use stays a hole.
	return build(ctx, path, size+size/8, false, "-L", label, "-d", tree, "-N", strconv.FormatInt(files, 10),
		"-O", "^has_journal,^resize_inode", "-E", "nodiscard,lazy_itable_init=1")
}

func build(ctx context.Context, path string, size int64, reserve bool, args ...string) error {
	program, err := prereq.LookPath("mke2fs")
	if err != nil {
		return err
	}
	os.Remove(path + ".new")
	file, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		return err
	}
	// mke2fs gets the descriptor and not the path, so one that outlives a killed daemon cannot write into the next try.
	cmd := exec.CommandContext(ctx, program, append(args, "-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "/proc/self/fd/3")...)
	cmd.ExtraFiles = []*os.File{file}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, bytes.TrimSpace(output))
	}
	if reserve { // afterwards, since mke2fs punches holes where it wants zeros
		if err := unix.Fallocate(int(file.Fd()), 0, 0, size); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			return fmt.Errorf("reserve %d MiB: %w", size>>20, err)
		}
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return durable.Rename(file.Name(), path)
}
