package http2

import (
	"errors"
	"time"

	"rouse/proxy/internal/socket"
)

// The causes for which a Server closes a connection.
var (
	ErrResetFlood = errors.New("too many streams were cancelled")
	ErrFrameFlood = errors.New("too many frames did no work")
	ErrNoRequest  = errors.New("no request began in time")
)

const (
	// Against Rapid Reset, a connection may have resetBurst streams cancelled before their responses,
	// whichever side sends the reset. It regains one with each response of an app.
	resetBurst = 1000
	// It may send frameBurst frames that carry no request. It regains framesPerFrame with each
	// frame that carries a head or data, either way, since such frames call for others.
	frameBurst     = 10_000
	framesPerFrame = 4
	// refillInterval is how often time alone gives back one of each.
	refillInterval = 10 * time.Millisecond
)

// floodGuard bounds what a visitor can make a connection do for nothing. A nil guard allows everything.
type floodGuard struct{ resets, frames bucket }

func newFloodGuard() *floodGuard {
	now := socket.Now()
	return &floodGuard{bucket{resetBurst, resetBurst, now}, bucket{frameBurst, frameBurst, now}}
}

func (g *floodGuard) spendFrame() error {
	if g != nil && !g.frames.spend() {
		return ErrFrameFlood
	}
	return nil
}

func (g *floodGuard) earnFrames() {
	if g != nil {
		g.frames.earn(framesPerFrame)
	}
}

// spendReset counts a cancelled stream against the connection. The stream is nil if it was refused.
func (g *floodGuard) spendReset(s *Stream) error {
	if g != nil && (s == nil || !s.responded) && !g.resets.spend() {
		return ErrResetFlood
	}
	return nil
}

func (g *floodGuard) earnReset() {
	if g != nil {
		g.resets.earn(1)
	}
}

// bucket is a token bucket that completed work refills as well as time, which rate.Limiter cannot do.
type bucket struct {
	tokens, size int
	filledAt     socket.Instant
}

func (b *bucket) earn(tokens int) { b.tokens = min(b.tokens+tokens, b.size) }

func (b *bucket) spend() bool {
	passed := socket.Now().Sub(b.filledAt).Truncate(refillInterval)
	b.filledAt = b.filledAt.Add(passed)
	b.earn(int(passed / refillInterval))
	b.tokens--
	return b.tokens >= 0
}
