package sandbox

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"rouse/hostd/internal/drivers/driver"
	"rouse/hostd/internal/drivers/guest"
	"rouse/hostd/internal/net/network"
	"rouse/internal/model/machine"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// App combines the machine's config with its image's settings into what the machine's init is to run.
// As with Docker, the config's command replaces the image's CMD, and the config's entrypoint replaces
// both ENTRYPOINT and CMD.
func (h *Host) App(m driver.Machine) (guest.App, error) {
	image, err := h.Images.Settings(m.Config.Image)
	if err != nil {
		return guest.App{}, err
	}
	init := m.Config.Init
	if len(init.Entrypoint) == 0 {
		init.Entrypoint = image.Entrypoint
		if len(init.Cmd) == 0 {
			init.Cmd = image.Cmd
		}
	}
	command := init.Command()
	if len(command) == 0 || command[0] == "" {
		return guest.App{}, machine.Errorf(machine.ErrInvalid,
			"the machine has no command, and its image no CMD: set [processes], or init.cmd in the API")
	}
	address := []string{"PORT=" + strconv.Itoa(m.Config.MainPort()), "FLY_PRIVATE_IP=" + m.IP.Addr().String()}
	env, err := m.Environment(slices.Concat([]string{defaultPath}, image.Env, address))
	if err != nil {
		return guest.App{}, err
	}
	configFiles, err := m.Files()
	if err != nil {
		return guest.App{}, err
	}
	files := h.networkFiles(m)
	for _, file := range configFiles {
		files = append(files, guest.File{Path: file.GuestPath, Data: file.RawValue, Mode: file.Permissions(), Owned: true})
	}
	return guest.App{
		Args:       command,
		Env:        env,
		User:       image.User,
		WorkDir:    cmp.Or(image.WorkingDir, "/"),
		Hostname:   m.ID,
		Files:      files,
		VolumePath: m.Config.Mount().Path,
	}, nil
}

// networkFiles returns the machine's resolv.conf, hostname and hosts.
func (h *Host) networkFiles(m driver.Machine) []guest.File {
	resolvers := h.Resolvers
	if len(resolvers) == 0 {
		// The node's name server, at the gateway, still answers for private names.
		resolvers = []netip.Addr{network.NewEndpoint(m.ID, m.IP).Gateway}
	}
	var resolvConf []byte
	for _, resolver := range resolvers {
		resolvConf = fmt.Appendln(resolvConf, "nameserver", resolver)
	}
	hosts := fmt.Appendf(nil, "127.0.0.1 localhost\n::1 localhost\n%s %s\n", m.IP.Addr(), m.ID)
	return []guest.File{
		{Path: "/etc/resolv.conf", Data: resolvConf, Mode: 0o644},
		{Path: "/etc/hostname", Data: []byte(m.ID + "\n"), Mode: 0o644},
		{Path: "/etc/hosts", Data: hosts, Mode: 0o644},
	}
}
