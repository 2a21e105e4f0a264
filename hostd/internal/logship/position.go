package logship

import (
	"errors"
	"fmt"
	"os"

	"rouse/hostd/internal/logfile"
)

// A position is a file in the log's directory, so it moves and is removed with the log.
const (
	positionFile   = "shipped"
	positionFormat = "1 %d %d %d"
)

// readerOf returns a new reader at a source's position.
func (s *Shipper) readerOf(src *source) *logfile.Reader {
	reader := &logfile.Reader{Dir: s.opts.DirOf(src.id)}
	s.mu.Lock()
	position := src.position
	s.mu.Unlock()
	if position != nil {
		reader.At = *position
	} else {
		reader.At = loadPosition(reader.Dir)
	}
	return reader
}

// advance sets a source's position. If the disk is full, the position lasts only until the node stops.
func (s *Shipper) advance(src *source, to logfile.Position) {
	from := s.readerOf(src)
	s.mu.Lock()
	src.position = &to
	s.mu.Unlock()
	if to == from.At {
		return
	}
	if err := storePosition(from.Dir, to); err != nil {
		s.opts.Logger.Debug("the position of a shipped log was not stored", "machine", src.id, "error", err)
	}
}

// loadPosition returns the log's start if no position can be read, since a line twice is better than none.
func loadPosition(open logfile.Dir) (p logfile.Position) {
	dir, err := open()
	if err != nil {
		return p
	}
	defer dir.Close()
	text, err := dir.ReadFile(positionFile)
	if err != nil {
		return p
	}
	_, err = fmt.Sscanf(string(text), positionFormat, &p.Segment, &p.Offset, &p.Line)
	if err != nil || p.Offset < 0 {
		return logfile.Position{}
	}
	return p
}

// storePosition overwrites the file in place, which a full disk allows too. The padding gives every
// position the same length. It does not sync, as the log's writer does not.
func storePosition(open logfile.Dir, p logfile.Position) error {
	dir, err := open()
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := dir.OpenFile(positionFile, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, writeErr := fmt.Fprintf(file, "%-63s\n", fmt.Sprintf(positionFormat, p.Segment, p.Offset, p.Line))
	closeErr := file.Close()
	return errors.Join(writeErr, closeErr)
}
