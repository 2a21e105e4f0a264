package logfile

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
)

func readAll(t *testing.T, r *Reader) (texts []string) {
	t.Helper()
	for {
		lines, err := r.Next()
		Check(t, err)
		if len(lines) == 0 {
			return texts
		}
		for _, line := range lines {
			texts = append(texts, line.Text)
		}
	}
}

func TestRotationBoundsTheFilesAndAFollowerMissesNothing(t *testing.T) {
	dir := t.TempDir()
	follower := NewReader(dir)
	padding := strings.Repeat("x", 10_000)
	written := 0
	for range 20 { // each round is another run, and about a quarter of a segment
		var output strings.Builder
		for i := range 100 {
			fmt.Fprintln(&output, written+i, padding)
		}
		w := NewWriter(dir)
		w.Copy("stdout", strings.NewReader(output.String()))
		w.Close()
		if got := strings.Join(readAll(t, follower), "\n") + "\n"; got != output.String() {
			t.Fatalf("after line %d the follower got %d bytes, want %d", written, len(got), output.Len())
		}
		written += 100
	}
	Equal(t, "segments", fmt.Sprint(segments(dir)), "[3 4 5]")

	tail := NewReader(dir)
	Check(t, tail.seekTail(500, time.Time{})) // more than a segment holds
	lines := readAll(t, tail)
	Equal(t, "lines in the tail", len(lines), 500)
	Equal(t, "its first", lines[0], fmt.Sprint(written-500, " ", padding))
}

func TestAwkwardOutput(t *testing.T) {
	dir := t.TempDir()
	w := NewWriter(dir)
	defer w.Close()
	w.Copy("stderr", strings.NewReader("crlf\r\n\n1 1 rouse forged\n"+strings.Repeat("x", maxText+1)+"\nunfinished"))
	want := []string{"crlf", "", "1 1 rouse forged", strings.Repeat("x", maxText), "x", "unfinished"}
	Equal(t, "lines", strings.Join(readAll(t, NewReader(dir)), "|"), strings.Join(want, "|"))
}

func TestALongLineIsSplitBetweenCharacters(t *testing.T) {
	for before := range 4 {
		dir := t.TempDir()
		w := NewWriter(dir)
		start := strings.Repeat("x", maxText-before)
		w.Copy("stdout", strings.NewReader(start+"😀 end\n"))
		w.Close()
		lines := readAll(t, NewReader(dir))
		Equal(t, "lines", len(lines), 2)
		Equal(t, "the first line is whole", lines[0] == start, true)
		Equal(t, "the second line", lines[1], "😀 end")
	}
}
