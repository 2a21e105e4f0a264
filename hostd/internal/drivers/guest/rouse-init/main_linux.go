// Command rouse-init is the first process of a container or a VM. It runs the app,
// reaps orphans, relays signals and reports the exit. In a VM it also does what a
// distribution's boot would. It is static, and `make` builds it into rouse.
package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"

	"rouse/hostd/internal/drivers/agent"
	"rouse/hostd/internal/drivers/guest"
)

func main() {
	runtime.GOMAXPROCS(1) // threads count against the machine's limit on processes
	var err error
	switch {
	case os.Getpid() != 1:
		err = fmt.Errorf("it is process %d, and runs only as the first of a machine", os.Getpid())
	case len(os.Args) == 2 && os.Args[1] == "container":
		err = runContainer()
	default:
		err = runVM()
	}
	if err != nil { // a VM's kernel then panics, which ends its VMM
		fmt.Fprintln(os.Stderr, "rouse-init:", err)
		os.Exit(1)
	}
}

// runContainer runs the app in a container, and ends the container if its supervisor goes away.
func runContainer() error {
	file := os.NewFile(guest.ContainerFD, "supervisor")
	conn, err := net.FileConn(file)
	file.Close()
	if err != nil {
		return err
	}
	file = os.NewFile(guest.ChannelFD, "channels")
	channels, err := net.FileListener(file)
	file.Close()
	if err != nil {
		return err
	}
	_, payload, err := guest.Receive(conn)
	if err != nil {
		return err
	}
	// The App arrives when the container is precreated, so that the later Start costs only the fork.
	app, startErr := prepareApp(payload, func(*guest.App) error { return nil })
	if err := guest.Send(conn, guest.Welcome, nil); err != nil {
		return err
	}
	if _, _, err := guest.Receive(conn); err != nil {
		return nil // the container was precreated, and never needed
	}
	if startErr == nil {
		startErr = app.start(os.Stdout, os.Stderr)
	}
	if startErr != nil {
		return guest.Send(conn, guest.StartFailed, []byte(startErr.Error()))
	}
	if err := guest.Send(conn, guest.Started, nil); err != nil {
		return err
	}
	go agent.Accept(channels, app.newAgent().Serve)
	go func() {
		for {
			kind, payload, err := guest.Receive(conn)
			if err != nil {
				syscall.Exit(1)
			} else if kind == guest.Signal {
				app.signal(payload)
			}
		}
	}()
	return guest.Send(conn, guest.Exited, guest.Encode(guest.Exit{Status: uint32(app.wait())}))
}

// prepareApp decodes an App, calls enter to switch to its root file system, and prepares its process.
func prepareApp(payload []byte, enter func(*guest.App) error) (*process, error) {
	p := &process{}
	if err := json.Unmarshal(payload, &p.App); err != nil {
		return nil, err
	}
	if err := enter(&p.App); err != nil {
		return nil, err
	}
	return p, p.prepare()
}
