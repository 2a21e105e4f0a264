package kernel

import (
	"os"
	"path/filepath"
	"testing"

	. "rouse/internal/lab/testenv"
)

// Whether a whole kernel boots is for the conformance suite.
func TestWhatIsNoKernelIsRefusedByName(t *testing.T) {
	whole, err := os.ReadFile(GuestKernel(t))
	Check(t, err)
	found, err := Find(GuestKernel(t))
	Check(t, err)
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"text": "no kernel", "boot/cut": string(whole[:len(whole)/2])})

	_, err = Find(filepath.Join(dir, "text"))
	ErrorContains(t, err, "neither a bzImage nor an ELF")
	found.Path = filepath.Join(dir, "boot/cut")
	_, _, err = found.Prepare(filepath.Join(dir, "out"), nil)
	ErrorContains(t, err, "cut short")
}
