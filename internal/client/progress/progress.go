// Package progress shows how far a long transfer has got.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	// A transfer that ends within quietFor shows nothing.
	quietFor = 500 * time.Millisecond
	// A terminal gets a bar that is redrawn, and anything else a line now and then.
	redrawEvery = 100 * time.Millisecond
	lineEvery   = 5 * time.Second
	width       = 30
)

// Bar is safe for concurrent use.
type Bar struct {
	out      io.Writer
	terminal bool

	mu          sync.Mutex // guards the rest
	done, total int64
	next        time.Time
	shown       bool
}

// New returns a Bar for a transfer that begins now.
func New(out io.Writer) *Bar {
	b := &Bar{out: out, next: time.Now().Add(quietFor)}
	if file, ok := out.(*os.File); ok {
		info, err := file.Stat()
		b.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return b
}

// Set says how many bytes are done, of how many.
func (b *Bar) Set(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done = done
	b.total = total
	if total > 0 && !time.Now().Before(b.next) {
		b.drawLocked()
	}
}

func (b *Bar) drawLocked() {
	filled := int(width * min(b.done, b.total) / b.total)
	line := fmt.Sprintf("  [%s%s] %.1f of %.1f MiB", strings.Repeat("=", filled), strings.Repeat(" ", width-filled), float64(b.done)/(1<<20), float64(b.total)/(1<<20))
	b.shown = true
	if b.terminal {
		fmt.Fprint(b.out, "\r", line)
		b.next = time.Now().Add(redrawEvery)
	} else {
		fmt.Fprintln(b.out, line)
		b.next = time.Now().Add(lineEvery)
	}
}

// Close draws the bar a last time, if it was ever shown.
func (b *Bar) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shown && b.total > 0 {
		b.drawLocked()
		if b.terminal {
			fmt.Fprintln(b.out)
		}
	}
}

// Reader returns r, counted as the part of total that follows done.
func (b *Bar) Reader(r io.Reader, done, total int64) io.Reader { return &reader{r, b, done, total} }

type reader struct {
	io.Reader
	bar         *Bar
	done, total int64
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.done += int64(n)
	r.bar.Set(r.done, r.total)
	return n, err
}
