package proxy

import (
	"errors"
	"sync"

	"rouse/proxy/internal/wire"
)

// tunnel moves raw bytes both ways until both sides have finished, either
// fails, or their watchdog finds them silent.
func (p *Proxy) tunnel(a, b *wire.Conn) {
	pour := func(to, from *wire.Conn) {
		err := errors.New("the pour panicked")
		defer func() {
			if errors.As(err, new(wire.WriteError)) { // what that side has sent may still be on its way
				a.Close()
				b.Close()
			} else if err != nil { // a close would pass for the end of the stream
				a.Reset()
				b.Reset()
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
