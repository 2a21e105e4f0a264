package message

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"testing"

	"pgregory.net/rapid"

	. "rouse/internal/lab/testenv"
	"rouse/proxy/internal/socket"
)

// pieces is a Body that overwrites each piece at the next call, as a connection's buffer does.
type pieces struct {
	rest   [][]byte
	buffer []byte
}

func (p *pieces) Next() ([]byte, error) {
	clear(p.buffer)
	if len(p.rest) == 0 {
		return nil, io.EOF
	}
	p.buffer = append(p.buffer[:0], p.rest[0]...)
	p.rest = p.rest[1:]
	return p.buffer, nil
}

func (*pieces) Wait() error       { return nil }
func (*pieces) Trailers() []Field { return nil }
func (*pieces) Interrupt()        {}
func (*pieces) Resume()           {}

func TestAReplayBufferGivesTheBodyWholeOrSaysThatItCannot(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
	rapid.Check(t, func(t *rapid.T) {
		source := &pieces{}
		whole := []byte{}
		for i, size := range rapid.SliceOfN(rapid.OneOf(rapid.IntRange(1, 9), rapid.IntRange(1, socket.MaxPiece)), 0, 8).Draw(t, "pieces") {
			piece := bytes.Repeat([]byte{1, 2, byte(3 + i)}, size)[:size]
			source.rest = append(source.rest, piece)
			whole = append(whole, piece...)
		}
		size := rapid.SampledFrom([]int64{0, 1000, 100_000, MaxReplay}).Draw(t, "budget")
		memory := NewMemoryBudget(size)
		buffer := NewReplayBuffer(source, rapid.SampledFrom([]int64{Unsized, int64(len(whole))}).Draw(t, "length"), memory)
		// promised is set while RecordAll has held since the body's start.
		position := 0
		promised := false
		t.Repeat(map[string]func(*rapid.T){
			"read": func(t *rapid.T) {
				piece, err := buffer.Next()
				if !bytes.HasPrefix(whole[position:], piece) || errors.Is(err, io.EOF) && (position < len(whole) || !buffer.Drained()) {
					t.Fatalf("at %d of %d came %d other bytes and %v", position, len(whole), len(piece), err)
				}
				position += len(piece)
			},
			"read ahead": func(t *rapid.T) {
				if err := buffer.ReadAhead(); err != nil {
					t.Fatal(err)
				}
			},
			"keep all": func(*rapid.T) {
				buffer.RecordAll()
				promised = promised || position == 0
			},
			"keep some": func(t *rapid.T) {
				buffer.Record(rapid.SampledFrom([]int{0, 70_000, MaxReplay}).Draw(t, "limit"))
				promised = false
			},
			"rewind": func(t *rapid.T) {
				if buffer.Rewind() {
					position = 0
				} else if promised {
					t.Fatal("RecordAll has not kept all")
				}
			},
			"": func(t *rapid.T) {
				if memory.Used() > size {
					t.Fatalf("%d bytes are used of %d", memory.Used(), size)
				}
			},
		})
		buffer.Free()
		if memory.Used() != 0 {
			t.Fatalf("%d bytes are not given back", memory.Used())
		}
	})
}

// arrived is a Body that has all arrived, so a wait for it would never end.
type arrived struct{ pieces }

func (*arrived) Wait() error { return errors.New("it was waited for") }

func TestAPauseThatEndsBeforeItsWaitWaitsForNothing(t *testing.T) {
	buffer := NewReplayBuffer(&arrived{pieces{rest: [][]byte{[]byte("body")}}}, Unsized, NewMemoryBudget(0))
	buffer.RecordAll()
	_, err := buffer.Next()
	Check(t, err)
	_, err = buffer.Next()
	Equal(t, "without memory", err, ErrPending)
	buffer.Record(0)
	Check(t, buffer.Wait())
}
