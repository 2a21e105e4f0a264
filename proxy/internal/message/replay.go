package message

import (
	"errors"
	"io"
	"sync"

	"rouse/internal/base/tasks"
	"rouse/proxy/internal/socket"
)

// MaxReplay is how much of one body a ReplayBuffer may keep.
const MaxReplay = 10 << 20

// ReplayBuffer is a request's Body, with the means to read it early and to read it again.
// Record and RecordAll may be called while another goroutine reads.
type ReplayBuffer struct {
	source Body
	length int64
	// proceed wakes a Wait that RecordAll has paused.
	proceed chan struct{}

	mu     sync.Mutex // guards the rest, and the source's Next
	memory *MemoryBudget
	// limit is how many bytes to keep. At the limit, reads pause if mustKeep is set, and
	// otherwise the buffer stops keeping the body, so that Rewind fails.
	limit    int
	mustKeep bool
	// blocks come before the rest of the source. The next byte is blocks[block][offset].
	blocks        [][]byte
	block, offset int
	// borrowed is set if the last block is the source's own piece, for which there was no
	// memory. It stays valid as long as the source is left alone.
	borrowed    bool
	kept, taken int
	// lost is set once a byte has been read and not kept.
	lost        bool
	read        int64
	ended       bool
	interrupted bool
	// sourcePending is set if the last ErrPending was the source's, and not that of a pause.
	sourcePending bool
}

// NewReplayBuffer returns a buffer that keeps nothing yet. It needs Free.
func NewReplayBuffer(source Body, length int64, memory *MemoryBudget) *ReplayBuffer {
	return &ReplayBuffer{source: source, length: length, memory: memory, proceed: make(chan struct{}, 1)}
}

// Record keeps the body for as long as it fits in limit and the budget. Zero keeps no more.
func (r *ReplayBuffer) Record(limit int) { r.setLimit(limit, false) }

// RecordAll guarantees that Rewind works. When memory runs out, reading pauses until Record.
func (r *ReplayBuffer) RecordAll() { r.setLimit(MaxReplay, true) }

func (r *ReplayBuffer) setLimit(limit int, mustKeep bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limit = limit
	r.mustKeep = mustKeep
	if limit == 0 && len(r.blocks) > 0 && len(r.unreadLocked()) == 0 {
		r.dropLocked()
	}
	tasks.Signal(r.proceed)
}

// Rewind returns to the body's start, or reports that it was not kept. Nothing may be reading.
func (r *ReplayBuffer) Rewind() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lost {
		return false
	}
	r.block = 0
	r.offset = 0
	r.read = 0
	r.ended = false
	return true
}

// Drained reports whether the reader has been given the whole body.
func (r *ReplayBuffer) Drained() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended || r.read == r.length
}

// Free returns the buffer's memory to the budget. Nothing may be reading.
func (r *ReplayBuffer) Free() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropLocked()
}

// ReadAhead buffers the body until it ends or memory runs out, and then returns nil.
// Nothing else may be reading.
func (r *ReplayBuffer) ReadAhead() error {
	for {
		full, err := r.readAheadOnce()
		if errors.Is(err, ErrPending) {
			err = r.source.Wait()
		}
		if full || errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (r *ReplayBuffer) readAheadOnce() (full bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowed {
		return true, nil
	}
	piece, err := r.source.Next()
	if err == nil {
		r.storeLocked(piece, MaxReplay)
	}
	return false, err
}

// Next implements Body.
func (r *ReplayBuffer) Next() ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	piece, err := r.nextLocked()
	r.read += int64(len(piece))
	r.ended = errors.Is(err, io.EOF)
	return piece, err
}

func (r *ReplayBuffer) nextLocked() ([]byte, error) {
	if len(r.unreadLocked()) == 0 {
		r.sourcePending = !r.pausedLocked()
		if !r.sourcePending {
			return nil, ErrPending
		}
		if r.borrowed || r.limit == 0 && len(r.blocks) > 0 {
			r.dropLocked()
		}
		piece, err := r.source.Next()
		if err != nil {
			return nil, err
		}
		if r.limit == 0 || r.lost {
			r.lost = true
			return piece, nil
		}
		r.storeLocked(piece, r.limit)
	}
	piece := r.unreadLocked()
	r.offset += len(piece)
	return piece, nil
}

func (r *ReplayBuffer) pausedLocked() bool { return r.borrowed && r.mustKeep }

// Wait implements Body. The caller of RecordAll bounds a pause.
func (r *ReplayBuffer) Wait() error {
	r.mu.Lock()
	sourcePending := r.sourcePending
	paused := r.pausedLocked()
	interrupted := r.interrupted
	r.mu.Unlock()
	switch {
	case interrupted:
		return socket.ErrInterrupted
	case sourcePending:
		return r.source.Wait()
	case paused:
		<-r.proceed
	}
	return nil
}

// Trailers implements Body.
func (r *ReplayBuffer) Trailers() []Field { return r.source.Trailers() }

// Interrupt implements Body.
func (r *ReplayBuffer) Interrupt() {
	r.setInterrupted(true)
	tasks.Signal(r.proceed)
	r.source.Interrupt()
}

// Resume implements Body.
func (r *ReplayBuffer) Resume() {
	r.setInterrupted(false)
	r.source.Resume()
}

func (r *ReplayBuffer) setInterrupted(interrupted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupted = interrupted
}

// unreadLocked returns the next bytes in the blocks, or none at their end.
func (r *ReplayBuffer) unreadLocked() []byte {
	if len(r.blocks) == 0 {
		return nil
	}
	for r.offset == len(r.blocks[r.block]) && r.block < len(r.blocks)-1 {
		r.block++
		r.offset = 0
	}
	return r.blocks[r.block][r.offset:]
}

// storeLocked appends a copy of piece to the blocks, or borrows what does not fit.
func (r *ReplayBuffer) storeLocked(piece []byte, limit int) {
	if last := len(r.blocks) - 1; last >= 0 {
		block := r.blocks[last]
		n := min(len(piece), cap(block)-len(block))
		r.blocks[last] = append(block, piece[:n]...)
		r.kept += n
		piece = piece[n:]
	}
	if len(piece) == 0 {
		return
	}
	size := min(max(r.kept, len(piece)), socket.MaxPiece, limit-r.kept)
	if r.length != Unsized {
		size = int(min(int64(size), r.length-int64(r.kept)))
	}
	if size < len(piece) || !r.memory.Take(size) {
		r.blocks = append(r.blocks, piece)
		r.borrowed = true
		return
	}
	r.blocks = append(r.blocks, append(make([]byte, 0, size), piece...))
	r.kept += len(piece)
	r.taken += size
}

func (r *ReplayBuffer) dropLocked() {
	if r.taken > 0 {
		r.memory.Charge(-r.taken)
	}
	r.blocks = nil
	r.block = 0
	r.offset = 0
	r.borrowed = false
	r.kept = 0
	r.taken = 0
	r.lost = true
}
