package proxy

import (
	"errors"
	"sync"

	"rouse/proxy/internal/message"
	"rouse/proxy/internal/socket"
)

var errTunnelPanicked = errors.New("the tunnel panicked")

// tunnel copies bytes both ways until both sides have finished, either fails, or the idle timeout ends.
func (p *Proxy) tunnel(a, b message.Tunnel) {
	var ending sync.Once
	copyRaw := func(to, from message.Tunnel) {
		err := errTunnelPanicked
		defer func() {
			if err != nil {
				ending.Do(func() { endBoth(a, b, err) })
			}
		}()
		defer p.recoverPanic()
		err = message.Copy(to, from, func(message.Field) bool { return false })
	}
	var other sync.WaitGroup
	other.Go(func() { copyRaw(a, b) })
	copyRaw(b, a)
	other.Wait()
}

// endBoth aborts both sides after a failed read, since an orderly close would pass for the end of the
// stream. After a failed write it closes them, since what that side had sent may still be on its way.
func endBoth(a, b message.Tunnel, cause error) {
	end := message.Tunnel.Abort
	if isWriteError(cause) || errors.Is(cause, socket.ErrIdleTimeout) {
		end = message.Tunnel.Close
	}
	end(a)
	end(b)
}
