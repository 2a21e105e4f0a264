// Package fcapi is the part of Firecracker's REST API that a machine needs.
package fcapi

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"
)

// timeout allows for copying a large guest's memory.
const timeout = 2 * time.Minute

// Client keeps one connection. It is made before the guest runs, since an escaped guest could replace the socket.
type Client struct {
	conn    net.Conn
	answers *bufio.Reader
}

// Dial waits for the socket of a Firecracker that is starting. It gives up when gone is closed.
func Dial(ctx context.Context, path string, gone <-chan struct{}) (*Client, error) {
	for {
		conn, err := net.Dial("unix", path)
		if err == nil {
			return &Client{conn, bufio.NewReader(conn)}, nil
		}
		select {
		case <-gone:
			return nil, errors.New("the jailer or Firecracker ended at its start")
		case <-ctx.Done():
			return nil, fmt.Errorf("there was no answer from Firecracker: %w", err)
		default: // Go's timers would round up to a millisecond
			pause := unix.NsecToTimeval(int64(200 * time.Microsecond))
			_, _ = unix.Select(0, nil, nil, nil, &pause)
		}
	}
}

// Configure sets the guest's size.
func (c *Client) Configure(cpus, memoryMB int) error {
	return call(c, http.MethodPut, "/machine-config", map[string]int{"vcpu_count": cpus, "mem_size_mib": memoryMB})
}

// SetKernel says what to boot.
func (c *Client) SetKernel(kernel, initrd, commandLine string) error {
	return call(c, http.MethodPut, "/boot-source", map[string]string{
		"kernel_image_path": kernel,
		"initrd_path":       initrd,
		"boot_args":         commandLine,
	})
}

// AddDrive adds a file whose flushes reach the host's disk.
func (c *Client) AddDrive(file string, readOnly bool) error {
	return call(c, http.MethodPut, "/drives/"+file, struct {
		ID       string `json:"drive_id"`
		Path     string `json:"path_on_host"`
		Root     bool   `json:"is_root_device"`
		ReadOnly bool   `json:"is_read_only"`
		Cache    string `json:"cache_type"`
	}{file, file, false, readOnly, "Writeback"})
}

// AddTap adds the guest's one interface.
func (c *Client) AddTap(name, mac string) error {
	return call(c, http.MethodPut, "/network-interfaces/eth0", map[string]string{
		"iface_id":      "eth0",
		"host_dev_name": name,
		"guest_mac":     mac,
	})
}

// Start boots the guest.
func (c *Client) Start() error {
	return call(c, http.MethodPut, "/actions", map[string]string{"action_type": "InstanceStart"})
}

// Pause stops the guest's CPUs.
func (c *Client) Pause() error {
	return call(c, http.MethodPatch, "/vm", map[string]string{"state": "Paused"})
}

// Resume undoes Pause.
func (c *Client) Resume() error {
	return call(c, http.MethodPatch, "/vm", map[string]string{"state": "Resumed"})
}

// Snapshot writes all of a paused guest.
func (c *Client) Snapshot(state, memory string) error {
	return call(c, http.MethodPut, "/snapshot/create", map[string]string{
		"snapshot_type": "Full",
		"snapshot_path": state,
		"mem_file_path": memory,
	})
}

// Restore runs a guest from a snapshot, in a Firecracker that has done nothing yet. tap, if set,
// replaces the snapshot's.
func (c *Client) Restore(state, memory, tap string) error {
	var overrides []map[string]string
	if tap != "" {
		overrides = append(overrides, map[string]string{"iface_id": "eth0", "host_dev_name": tap})
	}
	return call(c, http.MethodPut, "/snapshot/load", struct {
		State     string              `json:"snapshot_path"`
		Memory    map[string]string   `json:"mem_backend"`
		Resume    bool                `json:"resume_vm"`
		Overrides []map[string]string `json:"network_overrides,omitempty"`
	}{state, map[string]string{"backend_type": "File", "backend_path": memory}, true, overrides})
}

func call[T any](c *Client, method, path string, value T) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s %s to Firecracker: %w", method, path, err)
		}
	}()
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	req, err := http.NewRequest(method, "http://firecracker"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if err := errors.Join(c.conn.SetDeadline(time.Now().Add(timeout)), req.Write(c.conn)); err != nil {
		return err
	}
	resp, err := http.ReadResponse(c.answers, req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	var fault struct {
		Message string `json:"fault_message"`
	}
	_ = json.NewDecoder(io.LimitReader(resp.Body, 1<<16)).Decode(&fault) // without a message, the status is still reported
	return fmt.Errorf("%s: %s", resp.Status, fault.Message)
}
