package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"rouse/cmd/internal/handover"
	"rouse/internal/base/sockets"
)

// This file is the successor's side of an upgrade. depart.go is the predecessor's.

// fixedSettings returns the settings that a successor must share with its predecessor, by flag.
func (c *Config) fixedSettings() map[string]string {
	dir, _ := filepath.Abs(c.Dir) // both have one working directory, so they fail alike
	return map[string]string{
		"--dir":       dir,
		"--name":      c.Name,
		"--bind":      c.Bind.String(),
		"--advertise": c.Advertise.String(),
		"--mesh":      fmt.Sprint(c.meshed()),
	}
}

// inherit asks the predecessor, if there is one, to give up the directory, and takes its sockets.
func (n *Node) inherit() error {
	files := map[string]*os.File{}
	n.sockets = sockets.NewSet(files)
	if n.predecessor == nil {
		return nil
	}
	if err := n.predecessor.Send(handover.Message{Kind: handover.Hello, Settings: n.config.fixedSettings()}); err != nil {
		return fmt.Errorf("greet the node's running process: %w", err)
	}
	for deadline := time.Now().Add(quietTimeout + successorTimeout); ; {
		m, err := n.predecessor.Receive(deadline)
		switch {
		case err != nil:
			return fmt.Errorf("the node's running process did not hand over, and its log says why: %w", err)
		case m.Kind == handover.Socket:
			files[m.Name] = m.File
		case m.Kind == handover.State:
			n.inherited = &m.Identity
			n.carried = m.Carried
			return nil
		}
	}
}

// takeOver tells the predecessor that this node serves, and from then on follows it in the background.
func (n *Node) takeOver() error {
	if n.predecessor == nil {
		close(n.predecessorGone)
		return nil
	}
	// If the predecessor has died, it has let go of the mesh too.
	if n.predecessor.Send(handover.Message{Kind: handover.Serving}) == nil {
		_, _ = n.predecessor.Expect(handover.Released, time.Now().Add(successorTimeout))
	}
	if err := n.fleet.AttachMesh(); err != nil {
		return fmt.Errorf("take the mesh over: %w", err)
	}
	n.sockets.CloseUnclaimed()
	n.following.Go(n.followPredecessor)
	return nil
}

// followPredecessor serves the requests that the predecessor passes on, and counts those that it carries, until it ends.
func (n *Node) followPredecessor() {
	defer close(n.predecessorGone)
	defer n.fleet.Gates.SetCarried(nil)
	for {
		m, err := n.predecessor.Receive(time.Time{})
		switch {
		case err != nil:
			return
		case m.Kind == handover.Carried:
			n.fleet.Gates.SetCarried(m.Carried)
		case m.Kind == handover.Link && m.File != nil:
			if link, err := handover.Adopt(m.File); err == nil { // otherwise the predecessor sees the link close
				n.proxy.ServePredecessor(link)
			}
		}
	}
}

// awaitPredecessor returns when the predecessor has ended, or ctx has. It passes on no request after that.
func (n *Node) awaitPredecessor(ctx context.Context) {
	if n.predecessor == nil {
		return
	}
	select {
	case <-n.predecessorGone:
	case <-ctx.Done():
	}
	n.predecessor.Close()
	n.following.Wait()
}
