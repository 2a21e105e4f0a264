package dbwire

import "encoding/binary"

// A client's first messages have a code in place of a type. These codes ask for encryption, which
// the server grants or refuses with one byte.
const (
	sslRequest    = 80877103
	gssRequest    = 80877104
	maxStartupLen = 10_000
)

// postgres counts the messages that the server ends its answer to with ReadyForQuery.
type postgres struct {
	client, server frames
	// started is set once the client has sent its StartupMessage.
	started bool
	// negotiating is set while the server has yet to answer a request for encryption.
	negotiating bool
	owed        int
	// syncs counts the Syncs since the last statement.
	syncs int
	// unsynced is set while an extended query has had no Sync.
	unsynced bool
	// awaitsStatus is set between the head of a ReadyForQuery and its one byte of body.
	awaitsStatus  bool
	inTransaction bool
	lost          bool
}

// frames finds the messages in one direction of a connection.
type frames struct {
	head []byte
	// skip is what is left of the current message.
	skip int
}

// next consumes the rest of a message, and then a head of the given size. It returns nil if the piece ends first.
func (f *frames) next(piece *[]byte, size int) (head []byte) {
	skipped := min(f.skip, len(*piece))
	taken := min(size-len(f.head), len(*piece)-skipped)
	f.skip -= skipped
	f.head = append(f.head, (*piece)[skipped:skipped+taken]...)
	*piece = (*piece)[skipped+taken:]
	if len(f.head) < size {
		return nil
	}
	head = f.head
	f.head = f.head[:0]
	return head
}

func (f *frames) between() bool { return f.skip == 0 && len(f.head) == 0 }

func (p *postgres) ClientSent(piece []byte) {
	for len(piece) > 0 && !p.lost {
		if !p.started {
			if head := p.client.next(&piece, 8); head != nil {
				p.clientBegins(head)
			}
		} else if head := p.client.next(&piece, 5); head != nil {
			p.client.skip = p.bodySize(head)
			p.clientSends(head[0])
		}
	}
}

func (p *postgres) clientSends(kind byte) {
	switch kind {
	case 'Q', 'F': // Query, FunctionCall
		p.owed++
		p.unsynced = false
		p.syncs = 0
	case 'S': // Sync
		p.owed++
		p.unsynced = false
		p.syncs++
	case 'P', 'B', 'D', 'E', 'C': // Parse, Bind, Describe, Execute, Close
		p.unsynced = true
		p.syncs = 0
	case 'c', 'f': // CopyDone, CopyFail. The server has ignored every Sync since the COPY.
		p.owed = max(p.owed-p.syncs, 0)
		p.unsynced = p.unsynced || p.syncs > 0
		p.syncs = 0
	}
}

func (p *postgres) clientBegins(head []byte) {
	size := binary.BigEndian.Uint32(head)
	code := binary.BigEndian.Uint32(head[4:])
	switch {
	case size < 8 || size > maxStartupLen:
		p.lost = true
	case code == sslRequest || code == gssRequest:
		p.negotiating = true
	default:
		p.started = true
		p.owed = 1
		p.client.skip = int(size) - 8
	}
}

func (p *postgres) ServerSent(piece []byte) {
	if p.negotiating && len(piece) > 0 {
		p.negotiating = false
		p.lost = p.lost || piece[0] != 'N'
		piece = piece[1:]
	}
	for len(piece) > 0 && !p.lost {
		if p.awaitsStatus {
			p.awaitsStatus = false
			p.inTransaction = piece[0] != 'I'
			p.owed = max(p.owed-1, 0)
		}
		if head := p.server.next(&piece, 5); head != nil {
			p.server.skip = p.bodySize(head)
			p.awaitsStatus = head[0] == 'Z'
		}
	}
}

// bodySize takes a message's type and length.
func (p *postgres) bodySize(head []byte) int {
	size := int(int32(binary.BigEndian.Uint32(head[1:]))) - 4
	p.lost = p.lost || size < 0
	return max(size, 0)
}

func (p *postgres) Idle() bool {
	owesNothing := p.owed == 0 && !p.negotiating && !p.unsynced && !p.inTransaction
	return owesNothing && !p.lost && p.client.between() && p.server.between()
}

func (p *postgres) Lost() bool { return p.lost }
