package hostlog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

// simNode is a replica, with the view that its changes have built.
type simNode struct {
	*Replica
	name string
	view map[string]string // by origin/key
	// written is what the node has written. Each value is a number from one counter.
	written map[string]string
	// highest is the newest value that the view has ever shown, and dropped the
	// one that it showed last before the record went.
	highest, dropped map[string]int
}

// message is a rumour, or the deltas for an earlier digest, on its way.
type message struct {
	to      *simNode
	askedBy *Replica // a delta does not outlive the process that asked for it
	rumour  *Rumour
	deltas  []Delta
}

type simulation struct {
	t         *testing.T
	rand      *rand.Rand
	now       time.Time
	counter   int
	nodes     []*simNode
	partition map[*simNode]int
	network   []message
}

func (s *simulation) start(n *simNode, generation uint64) {
	n.view = map[string]string{}
	n.highest = map[string]int{}
	n.dropped = map[string]int{}
	n.Replica = New(n.name, generation, func(origin, key string, value []byte) {
		key = origin + "/" + key
		if value == nil {
			n.dropped[key] = n.highest[key]
			delete(n.view, key)
			return
		}
		number, _ := strconv.Atoi(string(value))
		if number < n.highest[key] || number == n.dropped[key] {
			s.t.Fatalf("on %s, %s came back as %d after %d", n.name, key, number, n.highest[key])
		}
		n.view[key] = string(value)
		n.highest[key] = number
	})
	for key, value := range n.written {
		n.Write(key, []byte(value), s.now)
	}
}

func (s *simulation) pick() *simNode { return s.nodes[s.rand.IntN(len(s.nodes))] }

func (s *simulation) spread(from *simNode, rumour Rumour) {
	for range 2 {
		if to := s.pick(); s.partition[to] == s.partition[from] {
			s.network = append(s.network, message{to: to, rumour: &rumour})
		}
	}
}

func (s *simulation) write(n *simNode) {
	key := fmt.Sprint("k", s.rand.IntN(4))
	var value []byte
	delete(n.written, key)
	if s.rand.IntN(3) > 0 {
		s.counter++
		n.written[key] = strconv.Itoa(s.counter)
		value = []byte(n.written[key])
	}
	if rumour, changed := n.Write(key, value, s.now); changed {
		s.spread(n, rumour)
	}
}

// deliver takes any message, so they are reordered, and loses or repeats some.
func (s *simulation) deliver() {
	if len(s.network) == 0 {
		return
	}
	i := s.rand.IntN(len(s.network))
	m := s.network[i]
	fate := s.rand.IntN(10)
	if fate > 1 {
		s.network = append(s.network[:i], s.network[i+1:]...)
	}
	if fate > 7 {
		return
	}
	if m.rumour != nil && m.to.ApplyRumour(*m.rumour, s.now) {
		s.spread(m.to, *m.rumour)
	}
	for _, delta := range m.deltas {
		if m.askedBy == m.to.Replica {
			m.to.ApplyDelta(delta, s.now)
		}
	}
}

func (s *simulation) step() {
	s.now = s.now.Add(time.Second)
	n := s.pick()
	roll := s.rand.IntN(100)
	switch {
	case roll < 30:
		s.write(n)
	case roll < 75:
		s.deliver()
	case roll < 88:
		if from := s.pick(); s.partition[from] == s.partition[n] {
			s.network = append(s.network, message{to: n, askedBy: n.Replica, deltas: from.Deltas(n.Digest(""), "")})
		}
	case roll < 95:
		n.Collect(s.now.Add(-time.Duration(s.rand.IntN(5)) * time.Second))
	case roll < 98:
		s.partition[n] = s.rand.IntN(2)
	default:
		if s.rand.IntN(2) == 0 {
			clear(n.written) // it has lost its disk
		}
		s.start(n, n.OwnPosition().Generation+1)
	}
}

func (s *simulation) repair(nodes []*simNode) {
	for range 2 {
		for _, to := range nodes {
			for _, from := range nodes {
				if to.Checksum() == from.Checksum() {
					continue
				}
				for _, delta := range from.Deltas(to.Digest(""), "") {
					to.ApplyDelta(delta, s.now)
				}
			}
		}
	}
}

func TestViewsConvergeUnderLossDuplicationReorderingAndPartition(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &simulation{t: t, rand: rand.New(rand.NewPCG(seed, 1)), partition: map[*simNode]int{}}
			for i := range 2 + s.rand.IntN(4) {
				s.nodes = append(s.nodes, &simNode{name: fmt.Sprint("n", i), written: map[string]string{}})
				s.start(s.nodes[i], 1)
			}
			for range 600 {
				s.step()
			}
			// The others agree even on a node that is never heard from again.
			survivors := s.nodes[1:]
			s.repair(survivors)
			for _, n := range survivors {
				if !maps.Equal(n.view, survivors[0].view) || n.Checksum() != survivors[0].Checksum() {
					t.Fatalf("%s has %v, and %s has %v", n.name, n.view, survivors[0].name, survivors[0].view)
				}
			}
			s.repair(s.nodes)
			for len(s.network) > 0 {
				s.deliver() // what was still on its way changes nothing
			}
			want := map[string]string{}
			for _, n := range s.nodes {
				for key, value := range n.written {
					want[n.name+"/"+key] = value
				}
			}
			for _, n := range s.nodes {
				n.Collect(s.now.Add(time.Hour))
				if !maps.Equal(n.view, want) {
					t.Fatalf("%s has %v, want %v", n.name, n.view, want)
				}
				for origin, l := range n.logs {
					if len(l.deletedAt) > 0 || len(l.outOfOrder) > 0 {
						t.Fatalf("%s keeps deletions %v and early changes %v of %s", n.name, l.deletedAt, l.outOfOrder, origin)
					}
				}
			}
		})
	}
}

func TestANewGenerationIsTakenOnlyWhole(t *testing.T) {
	var now time.Time
	var changes []string
	ignore := func(string, string, []byte) {}
	edge := New("edge", 1, func(_, key string, value []byte) { changes = append(changes, key+"="+string(value)) })
	publish := func(generation uint64, keys ...string) (*Replica, Rumour) {
		host := New("host", generation, ignore)
		last := Rumour{}
		for _, key := range keys {
			last, _ = host.Write(key, []byte("v"), now)
		}
		return host, last
	}
	host, _ := publish(1, "kept", "lost")
	edge.ApplyDelta(host.Deltas(edge.Digest(""), "")[0], now)

	changes = nil
	host, rumour := publish(2, "kept")
	if edge.ApplyRumour(rumour, now) || edge.Has(rumour.Position()) {
		t.Error("a rumour began a generation")
	}
	edge.ApplyDelta(host.Deltas(edge.Digest(""), "")[0], now)
	if fmt.Sprint(changes) != "[lost=]" {
		t.Errorf("got changes %v, want only the lost record to go", changes)
	}
}
