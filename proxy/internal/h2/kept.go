package h2

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
)

// maxKept is how much of a body can have gone to an app that then refuses its stream.
const maxKept = 256 << 10

// keptBody lets a request be tried again from its first byte. It reads its source in the
// background, because net/http ends a try only once that try's Read has returned.
type keptBody struct {
	source io.Reader
	// declared names the trailers, and trailer has them once source has ended.
	declared, trailer http.Header
	filling           sync.WaitGroup

	mu sync.Mutex // guards the rest, and the tries
	// data is what was read, less the first dropped bytes.
	data    []byte
	dropped int
	err     error
	filled  chan struct{} // closed when the read that is under way, if any, is over
	settled bool
	current *try
}

func keep(req *http.Request) *keptBody {
	return &keptBody{source: req.Body, declared: req.Trailer.Clone(), trailer: req.Trailer}
}

// try is one reader of a keptBody.
type try struct {
	*keptBody
	offset  int
	trailer http.Header
	closed  chan struct{}
	close   func()
}

func (k *keptBody) nextTry(ctx context.Context, req *http.Request) *http.Request {
	if req = req.WithContext(ctx); req.Body == http.NoBody {
		return req
	}
	t := &try{keptBody: k, trailer: k.declared.Clone(), closed: make(chan struct{})}
	t.close = sync.OnceFunc(func() { close(t.closed) })
	req.Body, req.Trailer = t, t.trailer
	k.mu.Lock()
	defer k.mu.Unlock()
	k.current = t
	return req
}

// rewinds ends the current try, and reports whether another can begin.
func (k *keptBody) rewinds() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.current = nil
	return k.dropped == 0
}

// settle says that there will be no other try.
func (k *keptBody) settle() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.settled = true
}

// wait returns once the source, which the caller has closed, is no longer read.
func (k *keptBody) wait() {
	k.rewinds()
	k.filling.Wait()
}

func (t *try) Close() error {
	t.close()
	return nil
}

func (t *try) Read(p []byte) (int, error) {
	for {
		n, filled, err := t.take(p)
		if filled == nil {
			return n, err
		}
		select {
		case <-filled:
		case <-t.closed:
			return 0, http.ErrBodyReadAfterClose
		}
	}
}

// take returns a channel to wait on if there is nothing to return yet.
func (t *try) take(p []byte) (n int, filled <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != t {
		return 0, nil, http.ErrBodyReadAfterClose
	}
	n = copy(p, t.data[t.offset-t.dropped:])
	if t.offset += n; t.offset < t.dropped+len(t.data) {
		return n, nil, nil
	}
	if t.settled || t.dropped > 0 || len(t.data) > maxKept {
		t.dropped, t.data = t.offset, t.data[:0]
	}
	if errors.Is(t.err, io.EOF) && t.trailer != nil {
		maps.Copy(t.trailer, t.keptBody.trailer)
	}
	if n > 0 || t.err != nil {
		return n, nil, t.err
	}
	if t.filled == nil {
		t.filled = make(chan struct{})
		t.filling.Go(t.fill)
	}
	return 0, t.filled, nil
}

func (k *keptBody) fill() {
	buffer := pieces.Get().(*[sizeRoom + pieceSize + 2]byte)
	defer pieces.Put(buffer)
	n, err := k.source.Read(buffer[:])
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.filled)
	k.data, k.err, k.filled = append(k.data, buffer[:n]...), err, nil
}
