// Package wakeup decides when requests may reach machines, and when machines wake, sleep
// and are placed. It knows nothing of HTTP.
//
// This package only names what its parts export:
//
//	internal/admission   what an edge asks of a gate, and what the gate answers
//	internal/gate        on a host: holds and admits requests, wakes machines and puts them to sleep
//	internal/routing     on an edge: takes a request from gate to gate, within its budget
//	internal/market      places a new machine where none can be woken
package wakeup

import (
	"rouse/wakeup/internal/admission"
	"rouse/wakeup/internal/gate"
	"rouse/wakeup/internal/market"
	"rouse/wakeup/internal/routing"
)

// Between an edge and a gate.
type (
	// Ticket is what a request asks of a gate.
	Ticket = admission.Ticket
	// Need is the kind of machine that a ticket asks for.
	Need = admission.Need
	// Want limits a ticket to some of a gate's machines.
	Want = admission.Want
	// Refusal says that a request was not admitted, and that no app has seen it.
	Refusal = admission.Refusal
	// Code names the reason for a refusal.
	Code = admission.Code
	// Standing is what a gate could do for a request.
	Standing = admission.Standing
)

// NoBudget is the Ticket.Budget of a request that accepts its app's own budget.
const NoBudget = admission.NoBudget

// The values of Need.
const (
	NeedAny   = admission.NeedAny
	NeedWake  = admission.NeedWake
	NeedRoom  = admission.NeedRoom
	NeedSpare = admission.NeedSpare
	NeedQuiet = admission.NeedQuiet
)

// What a held request has waited for, besides a wake.
const (
	FromBusy   = admission.FromBusy
	FromPlaced = admission.FromPlaced
)

// The values of Code.
const (
	CodeAppBusy         = admission.CodeAppBusy
	CodeAppCrashed      = admission.CodeAppCrashed
	CodeAppNotReady     = admission.CodeAppNotReady
	CodeAutostartOff    = admission.CodeAutostartOff
	CodeHostUnreachable = admission.CodeHostUnreachable
	CodeNoCandidate     = admission.CodeNoCandidate
	CodeNoCapacity      = admission.CodeNoCapacity
	CodeNoMachine       = admission.CodeNoMachine
	CodeTooManyHeld     = admission.CodeTooManyHeld
	CodeWakeFailed      = admission.CodeWakeFailed
	CodeWakeTimeout     = admission.CodeWakeTimeout
)

// NoMachine returns the refusal of a host that has no machine of the app.
func NoMachine(app string) *Refusal { return admission.NoMachine(app) }

// Unreachable returns the refusal that stands for a host that cannot be asked.
func Unreachable(app string) *Refusal { return admission.Unreachable(app) }

// On a host.
type (
	// Gates has a Gate for each app with a machine on this host.
	Gates = gate.Gates
	// Options configures Gates.
	Options = gate.Options
	// Host is what Gates need of the host daemon.
	Host = gate.Host
	// Gate admits one app's requests to its machines on this host.
	Gate = gate.Gate
	// Pass lets one admitted request use a machine.
	Pass = gate.Pass
	// Stream is an admitted request that has no end of its own.
	Stream = gate.Stream
	// Upload follows the body of an admitted request.
	Upload = gate.Upload
	// Carried counts the requests on one machine that an earlier process of the node still serves.
	Carried = gate.Carried
	// Endpoint is where a ready machine takes requests.
	Endpoint = gate.Endpoint
	// Backend is the address of one of a machine's services.
	Backend = gate.Backend
	// Wake reports a completed wake.
	Wake = gate.Wake
	// Trace records the phases of a wake.
	Trace = gate.Trace
)

// ErrNoAutostop answers a machine that asks to sleep, though its config never lets it.
var ErrNoAutostop = gate.ErrNoAutostop

// ErrHandedOver is a gate's answer to every request after Gates.HandOver.
var ErrHandedOver = gate.ErrHandedOver

// NewGates returns Gates that need SetHost before their first Observe.
func NewGates(opts Options) *Gates { return gate.NewGates(opts) }

// On an edge.
type (
	// Router keeps a Route for each app.
	Router = routing.Router
	// RouterOptions configures a Router.
	RouterOptions = routing.RouterOptions
	// Cluster is what a Router needs of other nodes.
	Cluster = routing.Cluster
	// Peer is another host.
	Peer = routing.Peer
	// Route is what an edge knows of one app's machines.
	Route = routing.Route
	// Request describes a request for the trace of a wake.
	Request = routing.Request
	// TracingCluster is a Cluster that passes on why a machine is placed.
	TracingCluster = routing.TracingCluster
	// Search is one request's search for a machine.
	Search = routing.Search
	// Steer limits a search to some regions or machines.
	Steer = routing.Steer
	// Step is where a search sends its request next.
	Step = routing.Step
	// BackgroundWake asks a gate for a wake that no request waits for.
	BackgroundWake = routing.BackgroundWake
)

// NewRouter returns a Router that knows only its own node.
func NewRouter(opts RouterOptions) *Router { return routing.NewRouter(opts) }

// Placement.
type (
	// Market places machines.
	Market = market.Market
	// Hosts is what a Market needs of the cluster.
	Hosts = market.Hosts
)

// NewMarket returns a Market, which is safe for concurrent use.
func NewMarket(hosts Hosts) *Market { return market.New(hosts) }
