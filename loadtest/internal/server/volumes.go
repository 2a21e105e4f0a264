package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// VolumeFile returns the path of a volume's file.
func (s Server) VolumeFile(id string) string { return filepath.Join(s.Dir, "volumes", id+".ext4") }

// SignalVolumeServers sends a signal to each process that serves one of the node's volumes.
func (s Server) SignalVolumeServers(signal syscall.Signal) {
	for _, pid := range allPIDs() {
		command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
		if strings.HasPrefix(string(command), "rouse-volume\x00"+s.Dir+"/") {
			_ = syscall.Kill(pid, signal) // the process may have ended
		}
	}
}

// CompareVolumes fails unless two volumes' files have the same bytes. It reads nothing that is a hole in both.
func CompareVolumes(first, second string) error {
	const step = 1 << 20
	a, err := os.Open(first)
	if err != nil {
		return err
	}
	defer a.Close()
	b, err := os.Open(second)
	if err != nil {
		return err
	}
	defer b.Close()
	inA := make([]byte, step)
	inB := make([]byte, step)
	for offset := int64(0); ; offset += step {
		var withData []int64
		for _, file := range []*os.File{a, b} {
			next, err := file.Seek(offset, unix.SEEK_DATA)
			if err == nil {
				withData = append(withData, next)
			} else if !errors.Is(err, unix.ENXIO) {
				return err
			}
		}
		if len(withData) == 0 {
			return nil
		}
		offset = slices.Min(withData) / step * step
		_, errA := a.ReadAt(inA, offset)
		_, errB := b.ReadAt(inB, offset)
		if err := cmp.Or(errA, errB); err != nil {
			return err
		}
		if !bytes.Equal(inA, inB) {
			return fmt.Errorf("the copies differ at %d MiB", offset/step)
		}
	}
}
