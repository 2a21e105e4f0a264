package proxy

import (
	"errors"
	"sync"

	"rouse/proxy/internal/wire"
)

// tunnel moves raw bytes both ways until both sides have finished, either
// fails, or their watchdog finds them silent.
func (p *Proxy) tunnel(a, b *wire.Conn) {
	var ending sync.Once
	pour := func(to, from *wire.Conn) {
		err := errors.New("the pour panicked")
		defer func() {
			if err != nil {
				ending.Do(func() { endBoth(a, b, err) })
			}
		}()
		defer p.survive()
		err = wire.Pour(to, from)
	}
	var other sync.WaitGroup
	other.Go(func() { pour(a, b) })
	pour(b, a)
	other.Wait()
}

// endBoth resets after a failed read, since a close would pass for the end of the stream.
// After a failed write, what that side had sent may still be on its way to the other.
func endBoth(a, b *wire.Conn, cause error) {
	end := (*wire.Conn).Reset
	if errors.As(cause, new(wire.WriteError)) || errors.Is(cause, wire.ErrSilent) {
		end = (*wire.Conn).Close
	}
	end(a)
	end(b)
}
