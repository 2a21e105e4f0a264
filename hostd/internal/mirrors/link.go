package mirrors

// This file opens the link between two copies' servers. Each of its connections begins as a link between
// nodes does, goes on with an offer and a reply, and is then handed to the servers. So the data passes
// through neither node, and either can restart while it flows.

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"rouse/hostd/internal/volumeserver"
	"rouse/internal/model/machine"
	"rouse/internal/peer"
)

const (
	// A mirror that is in sync gets urgentLinkTime, and a few round trips, since a machine may be waiting.
	urgentLinkTime = 400 * time.Millisecond
	linkTime       = 3 * time.Second
)

type linkOffer struct {
	Roles    machine.Roles `json:"roles"`
	Bytes    int64         `json:"bytes"`
	ForBeats bool          `json:"for_beats,omitempty"`
}

type linkReply struct {
	// Known may be newer than the offer's roles.
	Known machine.Roles `json:"known"`
	Error string        `json:"error,omitempty"`
	// Gone is set if the mirror is to be replaced.
	Gone bool `json:"gone,omitempty"`
}

// writeMessage sends JSON after its length, so that readMessage need read nothing beyond it.
func writeMessage[T linkOffer | linkReply](conn net.Conn, message T) error {
	data, _ := json.Marshal(message) // these types always encode
	if len(data) > math.MaxUint16 {
		return errors.New("a message between copies is too long")
	}
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...))
	return err
}

func readMessage[T linkOffer | linkReply](conn net.Conn) (message T, err error) {
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return message, err
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(conn, data); err != nil {
		return message, err
	}
	return message, json.Unmarshal(data, &message)
}

// relinkGuarded gives a primary's server a link, and returns the server's state. It leaves a pause after each try.
func (c *volumeCopy) relinkGuarded(roles machine.Roles, state volumeserver.State) (volumeserver.State, error) {
	if time.Now().Before(c.linkRetryAt) {
		return state, cmp.Or(c.linkErr, fmt.Errorf("the link to its mirror on %s has ended: %s", roles.Mirror.Node, state.LinkError))
	}
	linked, err := c.link(roles)
	if errors.Is(err, errNoNetwork) {
		return volumeserver.State{}, err // and not starved: the mirror has not had its chance
	}
	c.linkRetryAt = time.Now().Add(linkRetry)
	c.linkErr = nil
	if err != nil {
		c.linkErr = fmt.Errorf("its mirror on %s cannot be linked: %w", roles.Mirror.Node, err)
		return state, c.linkErr
	}
	c.forgetGone(roles.Mirror)
	return linked, nil
}

func (c *volumeCopy) link(roles machine.Roles) (state volumeserver.State, err error) {
	network, node, err := c.locate(roles.Mirror.Node)
	if err != nil {
		return state, err
	}
	if !node.Alive {
		return state, errors.New("the host is down")
	}
	info, err := os.Stat(c.path)
	if err != nil {
		return state, err
	}
	timeout := linkTime
	if roles.InSync {
		timeout = min(urgentLinkTime+4*node.RoundTrip, linkTime)
	}
	ctx, cancel := context.WithTimeout(c.ctx, timeout)
	defer cancel()
	var conns [2]net.Conn
	var dialing errgroup.Group
	for i := range conns {
		dialing.Go(func() (err error) {
			conns[i], err = c.dial(ctx, network, peer.TargetOf(&node.Node), linkOffer{roles, info.Size(), i == 1})
			return err
		})
	}
	if err = dialing.Wait(); err == nil {
		state, err = volumeserver.Lead(c.ctx, c.path, roles.Epoch, conns[0], conns[1])
	}
	for _, conn := range conns {
		if conn != nil {
			conn.Close()
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("the host does not answer")
	}
	return state, err
}

func (c *volumeCopy) dial(ctx context.Context, network *Network, to peer.Target, offer linkOffer) (net.Conn, error) {
	conn, err := network.Key.DialLink(ctx, network.Bind, to, peer.VolumeLink)
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failed.Err // without the port, which would make each try a new problem
	}
	if err != nil {
		return nil, err
	}
	var reply linkReply
	err = peer.Within(ctx, conn, func() (err error) {
		if err = writeMessage(conn, offer); err == nil {
			reply, err = readMessage[linkReply](conn)
		}
		if err == nil && reply.Error != "" {
			err = errors.New(reply.Error)
		}
		return err
	})
	if reply.Gone {
		c.setGone(offer.Roles.Mirror)
	}
	if err != nil {
		return nil, cmp.Or(c.learn(reply.Known), err)
	}
	return conn, nil
}

// AcceptLink answers a connection that has proved the cluster key. The caller closes it, and has set a deadline.
func (k *Keeper) AcceptLink(conn net.Conn) {
	if !k.Tasks.Enter() {
		return
	}
	defer k.Tasks.Leave()
	offer, err := readMessage[linkOffer](conn)
	if err != nil {
		return
	}
	var reply linkReply
	if c := k.find(offer.Roles.Mirror.ID); c == nil {
		_, exists := k.Volumes.Get(offer.Roles.Mirror.ID)
		reply = linkReply{Error: "the host does not have the copy", Gone: !exists}
	} else if err := c.acceptLink(conn, offer); err != nil {
		reply = linkReply{Known: c.roles(), Error: err.Error(), Gone: c.damage() != "" || errors.Is(err, machine.ErrNoRoom) || errors.Is(err, fs.ErrNotExist)}
	}
	_ = writeMessage(conn, reply) // the primary tries again
}

func (c *volumeCopy) acceptLink(conn net.Conn, offer linkOffer) error {
	if err := c.learn(offer.Roles); err != nil {
		return err
	}
	if err := c.checkFollows(offer.Roles); err != nil { // or two copies that each offer a link would wait for each other
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, linkTime)
	defer cancel()
	return c.guarding.with(ctx, func() error {
		if err := c.checkFollows(offer.Roles); err != nil {
			return err
		}
		if err := c.resizeGuarded(offer); err != nil {
			return err
		}
		state, err := c.assumeGuarded(c.roleIn(offer.Roles))
		if err == nil && state.Failure != "" {
			err = errors.New(state.Failure)
		}
		if err != nil {
			return err
		}
		return volumeserver.Follow(c.ctx, c.path, offer.Roles.Epoch, conn, offer.ForBeats)
	})
}

// checkFollows fails unless the copy may take the writes of the primary in roles.
func (c *volumeCopy) checkFollows(roles machine.Roles) error {
	switch m := c.machine(); {
	case c.damage() != "":
		return errors.New(c.damage())
	case roles != c.roles():
		return fmt.Errorf("it has the roles of epoch %d, and %s is the primary there", c.roles().Epoch, c.roles().Primary.ID)
	case m != nil && !m.Config.IsStandby(): // if that is suspended, its memory would no longer fit the volume
		return errors.New("its machine, which was the primary's, is yet to be destroyed")
	}
	return nil
}

// resizeGuarded gives a mirror its primary's size, which changes only while the mirror is out of sync.
func (c *volumeCopy) resizeGuarded(offer linkOffer) error {
	info, err := os.Stat(c.path)
	if err != nil || info.Size() == offer.Bytes {
		return err
	}
	if offer.Roles.InSync {
		return fmt.Errorf("it has %d bytes, and the primary %d", info.Size(), offer.Bytes)
	}
	return c.Volumes.Resize(c.self.ID, offer.Bytes, func() error { return c.stopServerGuarded(true) })
}
