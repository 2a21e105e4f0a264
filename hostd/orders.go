package hostd

import (
	"cmp"
	"time"

	"rouse/internal/model/cluster"
	"rouse/internal/model/machine"
)

// Create fills an order: it reserves what the machine needs, or refuses with
// ErrNoRoom or ErrOutbid. If only the launch fails, it returns the machine and
// ErrLaunch.
func (h *Host) Create(order cluster.Order) (machine.Status, error) {
	if err := h.keepCopy(order.App, order.Config.Mount().Volume); err != nil {
		return machine.Status{}, err
	}
	return h.create(order)
}

func (h *Host) create(order cluster.Order) (status machine.Status, err error) {
	spec := h.specFor(&order)
	if err := machine.CheckName("machine name", spec.Name); err != nil {
		return machine.Status{}, err
	}
	if err := h.checkConfig(&spec.Config); err != nil {
		return machine.Status{}, err
	}
	if err := h.checkRole(&spec.Config); err != nil {
		return machine.Status{}, err
	}
	m := h.newActor(spec, progress{State: machine.Creating, Since: spec.CreatedAt})
	if err := m.assignDriver(spec); err != nil {
		return machine.Status{}, err
	}
	err = m.withOpLock(h.ctx, func() error {
		err := m.runCreate(&order)
		if m.journaledSpec == nil { // not even the intent was committed
			h.remove(m)
			m.State = machine.Destroyed // for callers that found the machine meanwhile
		}
		status = m.currentStatus()
		return err
	})
	return status, err
}

func (h *Host) specFor(order *cluster.Order) *machine.Spec {
	id := machine.NewID()
	now := time.Now().UTC()
	return &machine.Spec{
		ID:          id,
		Name:        cmp.Or(order.Name, id),
		App:         order.App,
		Version:     machine.NewVersion(),
		OnDemand:    order.OnDemand,
		Region:      h.opts.Node.Region,
		Config:      order.Config,
		Cordoned:    order.Cordoned,
		Secrets:     order.Secrets,
		CreatedAt:   now,
		UpdatedAt:   now,
		AppLifetime: order.AppLifetime,
	}
}

func (m *machineActor) runCreate(order *cluster.Order) error {
	if err := m.host.acceptOrder(m, order.Limit); err != nil {
		return err
	}
	if err := m.provision(m.spec, order.Launch); err != nil {
		return err
	}
	if order.Lease != nil {
		m.setInitialLease(*order.Lease)
	}
	err := m.runOperation(intent{Operation: opCreate, Source: sourceOf(order), Launch: order.Launch})
	exists := m.State != machine.Destroyed && m.journaledSpec != nil
	if order.Lease != nil && exists {
		// The lease's time counts from the end of the create. If this renewal fails, the lease's
		// owner learns of that at its own next renewal.
		_, _ = m.host.TakeLease(m.spec.ID, *order.Lease)
	}
	return err
}

func sourceOf(order *cluster.Order) machine.Source {
	if order.OnDemand {
		return machine.SourceProxy
	}
	return machine.SourceUser
}

// acceptOrder adds a new machine, unless the host has already accepted limit orders. A limit of
// zero is none.
func (h *Host) acceptOrder(m *machineActor, limit uint64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if limit != 0 && h.ordersAccepted >= limit {
		return machine.Errorf(machine.ErrOutbid, "host %s has taken other orders since its offer", h.opts.Node.Name)
	}
	h.ordersAccepted++
	return h.addLocked(m)
}

// checkConfig refuses a config that is not valid, or that this host could never run.
func (h *Host) checkConfig(config *machine.Config) error {
	if err := config.Validate(); err != nil {
		return err
	}
	if reason := h.rejectionOf(config); reason != "" {
		return h.errNoRoom(reason)
	}
	return nil
}

// provision gets what a version needs of the host: its images, and with launch, room to run.
// Idle machines are stopped last, so never for a version that is then refused.
func (m *machineActor) provision(spec *machine.Spec, launch bool) error {
	config := &spec.Config
	if launch {
		if err := m.checkRoom(config.Guest); err != nil {
			return err
		}
	}
	if err := m.host.fetchImages(spec.App, config); err != nil {
		return err
	}
	if err := m.host.driverOf(spec).Accept(config); err != nil {
		return err
	}
	if launch {
		return m.reserve(config.Guest)
	}
	return nil
}
