package hostd

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"rouse/hostd/internal/images"
	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Offer says what the host could do for an order.
func (h *Host) Offer(order cluster.Order) cluster.Offer {
	offer := cluster.Offer{Host: h.opts.Node.Name, Capacity: h.ledger.capacity, Cached: h.images.Has(order.Config.Image)}
	h.mu.RLock()
	offer.OrdersFilled = h.ordersAccepted
	h.mu.RUnlock()
	offer.Used, offer.StoppedMB = h.ledger.totals()
	short := func(need machine.Resources) (lacking machine.Resources, evicts bool) {
		lacking = need.Minus(offer.Capacity.Minus(offer.Used))
		if lacking == (machine.Resources{}) {
			return lacking, false
		}
		return lacking.Minus(h.opts.Gate.Reclaimable()), true
	}

	for _, status := range h.List(order.App) {
		offer.Siblings++
		offer.NameTaken = offer.NameTaken || status.Name == order.Name
		size := status.Config.Guest
		if status.Config.Service() != nil && !status.Config.IsStandby() && status.State != machine.Destroying {
			offer.Serving++
			if status.State.Asleep() {
				if lacking, _ := short(size.Needs().Minus(size.Reserves(status.State, status.FreedMB))); lacking != (machine.Resources{}) {
					offer.NoRoomToWake++
				}
			}
		}
	}
	offer.Rejection = h.rejectionOf(&order.Config)
	if offer.Rejection == "" && order.DiskGB > 0 {
		if free, _, _ := images.Space(h.opts.Dir); free < int64(order.DiskGB)<<30 {
			offer.Rejection = fmt.Sprintf("has only %d GB of disk free", free>>30)
		}
	}
	if offer.Rejection == "" && order.Launch {
		var lacking machine.Resources
		lacking, offer.Evicts = short(order.Config.Guest.Needs())
		if lacking != (machine.Resources{}) {
			offer.Rejection = "lacks " + lacking.String()
		}
	}
	return offer
}

// rejectionOf says why the host could never run a config, however idle it were.
func (h *Host) rejectionOf(config *machine.Config) string {
	node := &h.opts.Node
	if !node.Host {
		return "does not have the host role"
	}
	if _, able := node.DriverFor(config); !able {
		return fmt.Sprintf("has the driver %s, and the machine needs %s",
			machine.JoinDrivers(node.Drivers), strings.ReplaceAll(machine.JoinDrivers(config.Drivers()), ",", " or "))
	}
	h.mu.RLock()
	_, hasVolume := h.volumes[config.Mount().Volume]
	h.mu.RUnlock()
	if len(config.Mounts) > 0 && !hasVolume {
		return "does not have the volume " + config.Mount().Volume
	}
	if missing := node.MissingLabels(config.Wake.HostLabels); len(missing) > 0 {
		return "lacks the label " + strings.Join(missing, " and ")
	}
	if need := config.Guest.Needs(); !node.Capacity.Covers(need) {
		return fmt.Sprintf("has only %s in all, and the machine needs %s", node.Capacity, need)
	}
	return ""
}

// Create fills an order: it reserves what the machine needs, or refuses with
// ErrNoRoom or ErrOutbid. If only the launch fails, it returns the machine and
// ErrLaunch.
func (h *Host) Create(order cluster.Order) (machine.Status, error) {
	id := machine.NewID()
	now := time.Now().UTC()
	spec := &machine.Spec{
		ID: id, Name: cmp.Or(order.Name, id), App: order.App, Version: machine.NewVersion(), OnDemand: order.OnDemand,
		Region: h.opts.Node.Region, Config: order.Config, Cordoned: order.Cordoned, Secrets: order.Secrets, CreatedAt: now, UpdatedAt: now,
	}
	if err := cmp.Or(machine.CheckName("machine name", spec.Name), h.checkConfig(&spec.Config)); err != nil {
		return machine.Status{}, err
	}
	m := h.newActor(spec, progress{State: machine.Creating, Since: now})
	if err := m.assignDriver(spec); err != nil {
		return machine.Status{}, err
	}
	return m.command(h.ctx, func() error {
		defer func() {
			if m.journaledSpec == nil {
				h.remove(m)
				m.State = machine.Destroyed // for callers that found it meanwhile
			}
		}()
		if err := h.acceptOrder(m, order.Limit); err != nil {
			return err
		}
		if err := m.provision(spec, order.Launch); err != nil {
			return err
		}
		m.setInitialLease(order.Lease)
		err := m.runOperation(intent{Operation: opCreate, Source: sourceOf(order), Launch: order.Launch})
		if order.Lease != nil && m.State != machine.Destroyed && m.journaledSpec != nil {
			_, _ = h.TakeLease(id, *order.Lease) // its time counts from now; the holder's next renewal tells of a failure
		}
		return err
	})
}

func (m *machineActor) setInitialLease(req *machine.LeaseRequest) {
	if req != nil {
		m.leasesMu.Lock()
		defer m.leasesMu.Unlock()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.leases.Lease = leaseFor(*req)
	}
}

func sourceOf(order cluster.Order) machine.Source {
	if order.OnDemand {
		return machine.SourceProxy
	}
	return machine.SourceUser
}

// acceptOrder adds a new machine, unless the host has moved past the order's limit.
func (h *Host) acceptOrder(m *machineActor, limit uint64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if limit != 0 && h.ordersAccepted >= limit {
		return machine.Errorf(machine.ErrOutbid, "host %s has taken other orders since its offer", h.opts.Node.Name)
	}
	h.ordersAccepted++
	return h.addLocked(m)
}

// checkConfig refuses a config that is not valid, or not for this host.
func (h *Host) checkConfig(config *machine.Config) error {
	if err := config.Validate(); err != nil {
		return err
	}
	if reason := h.rejectionOf(config); reason != "" {
		return h.errNoRoom(reason)
	}
	return nil
}

// provision gets what a config needs of the host: room to launch, and the image.
// Idle machines are stopped last, so never for a config that is then refused.
func (m *machineActor) provision(spec *machine.Spec, launch bool) error {
	h := m.host
	config := &spec.Config
	if launch {
		if short := h.ledger.grow(&m.share, config.Guest.Needs()); short != (machine.Resources{}) && !h.opts.Gate.Reclaimable().Covers(short) {
			return h.errNoRoom("lacks " + short.String())
		}
	}
	if err := h.fetchImage(config.Image); err != nil {
		return err
	}
	if err := h.driverOf(spec).Accept(config); err != nil || !launch {
		return err
	}
	return m.reserve(config.Guest)
}
