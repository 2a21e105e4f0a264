package proxy

import (
	"sync"

	"rouse/proxy/internal/wire"
)

// tunnel moves raw bytes both ways until both sides have finished, either
// fails, or their watchdog finds them silent.
func (p *Proxy) tunnel(a, b *wire.Conn) {
	pour := func(to, from *wire.Conn) {
		finished := false
		defer func() {
			if !finished {
				a.Close()
				b.Close()
			}
		}()
		defer p.survive()
		finished = wire.Pour(to, from) == nil
	}
	var other sync.WaitGroup
	other.Go(func() { pour(a, b) })
	pour(b, a)
	other.Wait()
}
