package proxy

import (
	"container/list"
	"math"
	"runtime"
	runtimemetrics "runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"rouse/internal/base/shed"
	"rouse/internal/base/tasks"
	"rouse/proxy/internal/socket"
)

// Go runs goroutines in the order in which they became ready, so a request waits behind every request
// of a flood. While the CPU is short and another app has visitors too, a busy app's requests therefore
// take turns: only so many are on their way to the app at once, and the rest wait in a queue of its own.
// The limit falls while goroutines wait for the CPU, and rises while they do not. So it costs
// no throughput, and an app that is merely slow to answer is not held back.
const (
	// busyRequests is how many requests an app has on their way before it may have to take turns.
	busyRequests = 32
	// floodRate is the requests a second below which an app is no flood, however many it has on their way.
	floodRate = 1000
	// Each checkEvery requests of an app, one looks whether the app should begin to.
	checkEvery = 64
	// neighbourMemory is how long after another app's request the proxy counts as shared.
	neighbourMemory = 10 * time.Second
	// adjustInterval is how often the limit changes, and turnsLinger how long it lasts once no request waits.
	adjustInterval = 2 * time.Millisecond
	turnsLinger    = time.Second
	// maxTurnWait is how long a request waits for its turn before it goes without.
	maxTurnWait = time.Second
	// The CPU is short if more than readyPerCore goroutines wait for each core. That is also the lowest limit.
	readyPerCore = 2
)

// appTurns is one app's part in taking turns.
type appTurns struct {
	begun, ended atomic.Int64
	// checkedAt is the socket.Instant of the latest check.
	checkedAt atomic.Int64
	// queue is nil unless the app takes turns.
	queue atomic.Pointer[turnQueue]
}

// neighbours records when the proxy last had requests for two apps in a row.
type neighbours struct {
	lastApp atomic.Pointer[route]
	seenAt  atomic.Int64
}

func (n *neighbours) note(r *route, now socket.Instant) {
	if n.lastApp.Load() != r && n.lastApp.Swap(r) != nil {
		n.seenAt.Store(int64(now))
	}
}

func (n *neighbours) present() bool {
	seenAt := socket.Instant(n.seenAt.Load())
	return seenAt != 0 && socket.Now().Sub(seenAt) < neighbourMemory
}

// turn is what a request holds from before its round trip until the head of its response.
type turn struct {
	app   *appTurns
	queue *turnQueue
}

// takeTurn returns at once, unless the request's app takes turns.
func (x *exchange) takeTurn() {
	p := x.proxy
	t := &x.app.turns
	p.neighbours.note(x.app, x.arrived)
	begun := t.begun.Add(1)
	x.turn = turn{app: t, queue: t.queue.Load()}
	if x.turn.queue != nil {
		x.turn.queue.enter()
		return
	}
	if begun%checkEvery != 0 {
		return
	}
	now := socket.Now()
	floods := p.isFlood(checkEvery, now.Sub(socket.Instant(t.checkedAt.Swap(int64(now)))))
	if !floods || begun-t.ended.Load() <= busyRequests || !p.neighbours.present() || !p.cpuIsShort() {
		return
	}
	if queue := (&turnQueue{limit: busyRequests}); t.queue.CompareAndSwap(nil, queue) {
		app := x.app.name
		p.background.Go(func() {
			defer t.queue.Store(nil)
			p.adjustTurns(app, t, queue)
		})
	}
}

// endTurn may be called more than once.
func (x *exchange) endTurn() {
	if x.turn.app != nil {
		x.turn.app.ended.Add(1)
	}
	if x.turn.queue != nil {
		x.turn.queue.leave()
	}
	x.turn = turn{}
}

// adjustTurns keeps an app's limit in step with the CPU, for as long as the app needs one.
func (p *Proxy) adjustTurns(app string, t *appTurns, queue *turnQueue) {
	defer queue.open()
	var reportedAt time.Time
	ended := t.ended.Load()
	adjustedAt := time.Now()
	for neededAt := time.Now(); time.Since(neededAt) < turnsLinger && p.neighbours.present(); {
		since := t.ended.Load() - ended
		floods := p.isFlood(since, time.Since(adjustedAt))
		ended += since
		adjustedAt = time.Now()
		if queue.adjust(floods && p.cpuIsShort()) {
			neededAt = adjustedAt
		}
		if neededAt.Sub(reportedAt) >= time.Second {
			reportedAt = neededAt
			p.shed.Report(shed.ProxyTime, app, "")
		}
		if !tasks.Pause(p.ctx, adjustInterval) {
			return
		}
	}
}

func exceedsFloodRate(requests int64, in time.Duration) bool {
	return float64(requests) >= floodRate*in.Seconds()
}

func fewestTurns() int { return readyPerCore * runtime.GOMAXPROCS(0) }

func goroutinesWaitForCPU() bool {
	ready := []runtimemetrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	runtimemetrics.Read(ready)
	return int(ready[0].Value.Uint64()) > fewestTurns()
}

// turnQueue is a semaphore that serves in order of arrival, and whose size can change.
type turnQueue struct {
	mu            sync.Mutex // guards the rest
	limit, inside int
	waiting       list.List // of chan struct{}, each closed when its request may go
}

func (q *turnQueue) enter() {
	q.mu.Lock()
	if q.inside < q.limit {
		q.inside++
		q.mu.Unlock()
		return
	}
	granted := make(chan struct{})
	place := q.waiting.PushBack(granted)
	q.mu.Unlock()

	patience := time.NewTimer(maxTurnWait)
	defer patience.Stop()
	select {
	case <-granted:
	case <-patience.C:
		q.mu.Lock()
		defer q.mu.Unlock()
		if !tasks.Over(granted) {
			q.waiting.Remove(place)
			q.inside++
		}
	}
}

func (q *turnQueue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inside--
	q.grantLocked()
}

// adjust lowers or raises the limit, and reports whether requests are waiting.
func (q *turnQueue) adjust(lower bool) (needed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	needed = q.waiting.Len() > 0
	if lower {
		q.limit = max(q.limit*3/4, fewestTurns())
	} else if needed {
		q.limit += 1 + q.limit/16
	}
	q.grantLocked()
	return needed
}

// open lets every request go, now and later.
func (q *turnQueue) open() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = math.MaxInt
	q.grantLocked()
}

func (q *turnQueue) grantLocked() {
	for q.inside < q.limit && q.waiting.Len() > 0 {
		q.inside++
		close(q.waiting.Remove(q.waiting.Front()).(chan struct{}))
	}
}
