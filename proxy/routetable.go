package proxy

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
)

// routeTable maps an app's name to its route. A change replaces one shard, which is never
// modified once requests can see it. The zero value is empty.
type routeTable struct {
	changing sync.Mutex // requests never take it
	shards   [4096]atomic.Pointer[map[string]*route]
}

var shardSeed = maphash.MakeSeed()

func (t *routeTable) shardOf(app []byte) *atomic.Pointer[map[string]*route] {
	return &t.shards[maphash.Bytes(shardSeed, app)%uint64(len(t.shards))]
}

func (t *routeTable) get(app []byte) *route {
	if shard := t.shardOf(app).Load(); shard != nil {
		return (*shard)[string(app)]
	}
	return nil
}

// set removes the app's route if r is nil.
func (t *routeTable) set(app string, r *route) {
	t.changing.Lock()
	defer t.changing.Unlock()
	slot := t.shardOf([]byte(app))
	shard := map[string]*route{}
	if old := slot.Load(); old != nil {
		maps.Copy(shard, *old)
	}
	shard[app] = r
	if r == nil {
		delete(shard, app)
	}
	slot.Store(&shard)
}
