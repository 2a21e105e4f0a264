package apiserver

import (
	"maps"
	"time"

	"rouse/internal/model/machine"
)

// logPosition is how far one host's lines have been read, so that a new stream from that host
// repeats none. One goroutine at a time uses it.
type logPosition struct {
	// firstLines is how many earlier lines are wanted, for as long as none has been read.
	firstLines int
	// start is the time of the first line that was read. Older lines were not asked for.
	start time.Time
	// read has each machine's latest line, and toSkip those that the current stream has yet to pass.
	read, toSkip map[string]logMark
	reopened     bool
	// atFirstLine is set from a reopening until the stream's first line.
	atFirstLine bool
	// gapReported is set from the note that the host's lines are missing until its next line.
	gapReported bool
}

// logMark is a machine's latest line: its time, and how many lines in a row had that time.
type logMark struct {
	time  time.Time
	count int
}

func newLogPosition(firstLines int) *logPosition {
	return &logPosition{firstLines: firstLines, read: map[string]logMark{}}
}

// reopen prepares for a new stream, and returns with how many earlier lines that should begin.
func (p *logPosition) reopen() (lines int) {
	if len(p.read) == 0 {
		return p.firstLines
	}
	p.toSkip = maps.Clone(p.read)
	p.reopened = true
	p.atFirstLine = true
	return catchUpLines
}

// missesLinesBefore reports whether a stream begins with a line that is newer than all that were read.
func (p *logPosition) missesLinesBefore(line machine.LogLine) bool {
	if !p.atFirstLine || isLogNote(line) {
		return false
	}
	p.atFirstLine = false
	for _, mark := range p.read {
		if !line.Time.After(mark.time) {
			return false
		}
	}
	return true
}

// advance takes the stream's next line, and reports whether the line is new.
func (p *logPosition) advance(line machine.LogLine) bool {
	if p.skips(line) {
		return false
	}
	if len(p.read) == 0 {
		p.start = line.Time
	}
	mark := p.read[line.Machine]
	if !mark.time.Equal(line.Time) {
		mark = logMark{time: line.Time}
	}
	mark.count++
	p.read[line.Machine] = mark
	return true
}

// skips compares times only until the stream has passed a machine's mark, so a clock that is
// set back afterwards hides none of its lines.
func (p *logPosition) skips(line machine.LogLine) bool {
	if _, known := p.read[line.Machine]; !known {
		return p.reopened && !line.Time.After(p.start)
	}
	mark, ahead := p.toSkip[line.Machine]
	switch {
	case !ahead:
		return false
	case line.Time.Before(mark.time):
		return true
	case line.Time.After(mark.time):
		delete(p.toSkip, line.Machine)
		return false
	}
	mark.count--
	p.toSkip[line.Machine] = mark
	if mark.count == 0 {
		delete(p.toSkip, line.Machine)
	}
	return true
}
