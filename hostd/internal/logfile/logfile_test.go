package logfile

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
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
	Equal(t, "segments", fmt.Sprint(segments(os.DirFS(dir))), "[3 4 5]")

	Equal(t, "lines that the follower lost", follower.Lost, 0)
	late := NewReader(dir)
	kept := len(readAll(t, late))
	Equal(t, "lines that a late reader lost", late.Lost, int64(written-kept))

	lines, err := NewReader(dir).Tail(t.Context(), 500, machine.LogFilter{}, time.Time{}) // more than a segment holds
	Check(t, err)
	Equal(t, "lines in the tail", len(lines), 500)
	Equal(t, "its first", lines[0].Text, fmt.Sprint(written-500, " ", padding))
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

func TestTailCountsMatchesAndNextGoesOnAfterTheLastLine(t *testing.T) {
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{
		segmentName(1): "1 10000000000 stdout error 1\n1 20000000000 stderr error 2\n",
		segmentName(2): "1 after 2\n1 30000000000 stdout error 3\ndamaged\n1 40000000000 stdout fine\n1 50000000000 stdout unfini",
	})
	tail := func(r *Reader, n int, filter machine.LogFilter) (texts []string) {
		lines, err := r.Tail(t.Context(), n, filter, time.Time{})
		Check(t, err)
		for _, line := range lines {
			texts = append(texts, line.Text)
		}
		return texts
	}
	errorLines := machine.LogFilter{Grep: regexp.MustCompile("^error")}
	Same(t, "by stream", tail(NewReader(dir), 9, machine.LogFilter{Streams: "stderr,console"}), []string{"error 2"})
	Same(t, "by time", tail(NewReader(dir), 9, machine.LogFilter{Since: time.Unix(30, 0)}), []string{"error 3", "fine"})
	Same(t, "none", tail(NewReader(dir), 0, errorLines), nil)
	follower := NewReader(dir)
	Same(t, "by text", tail(follower, 2, errorLines), []string{"error 2", "error 3"})

	w := NewWriter(dir)
	defer w.Close()
	w.write([]byte("shed\n"))
	Same(t, "what follows", readAll(t, follower), []string{"unfinished"})
}
