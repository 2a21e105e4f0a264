package agent

import (
	"fmt"
	"path/filepath"

	"rouse/internal/base/tarcopy"
	"rouse/internal/model/channel"
)

func (a *Agent) upload(c *call) error {
	credential, _, err := a.findUser(c.User)
	if err != nil {
		return err
	}
	var owner *tarcopy.Owner
	if credential != nil {
		owner = &tarcopy.Owner{UID: int(credential.Uid), GID: int(credential.Gid)}
	}
	target, err := tarcopy.Target(a.resolve(c.Path), filepath.Base(c.Name))
	if err != nil {
		return fmt.Errorf("in the machine, %w", err)
	}
	if err := c.Send(channel.Ready, nil); err != nil {
		return err
	}
	return tarcopy.Unpack(c.input, target, owner)
}

func (a *Agent) download(c *call) error {
	source := a.resolve(c.Path)
	if err := tarcopy.CheckSource(source); err != nil {
		return fmt.Errorf("in the machine, %w", err)
	}
	if err := c.Send(channel.Ready, nil); err != nil {
		return err
	}
	return tarcopy.Pack(c.Writer(channel.Stdout), source, c.Writer(channel.Stderr))
}
