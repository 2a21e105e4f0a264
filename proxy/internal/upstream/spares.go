package upstream

import (
	"context"
	"slices"
	"time"

	"rouse/proxy/internal/wire"
)

const spareInterval = time.Second

// KeepSpares keeps some idle connections ready until ctx ends or the pool closes.
// One is replaced before it expires, so there is no moment without any.
func (p *Pool) KeepSpares(ctx context.Context, want int, dial func() (*Conn, error)) {
	ticker := time.NewTicker(spareInterval)
	defer ticker.Stop()
	for {
		fresh, open := p.countFresh(want)
		if !open {
			return
		}
		for ; fresh < want; fresh++ {
			c, err := dial()
			if err != nil {
				break // requests will find out for themselves
			}
			p.Put(c)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// countFresh looks at the newest few connections, and closes any that are spoiled.
func (p *Pool) countFresh(few int) (fresh int, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := len(p.idle) - 1; i >= 0 && fresh < few && wire.Now().Sub(p.idle[i].idleSince) < p.lifetimes.Idle/2; i-- {
		if c := p.idle[i]; c.Spoiled() {
			c.Close()
			p.idle = slices.Delete(p.idle, i, i+1)
		} else {
			fresh++
		}
	}
	return fresh, !p.closed
}
