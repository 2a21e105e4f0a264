// Package supervisor runs each machine under a small process of its own, which outlives the node.
// The supervisor is the parent and subreaper of the machine's workload: its processes, container or
// VMM. It copies the workload's output to the log files, carries out the node's commands, and stores
// the exit status. Its executable is the rouse binary under another name, or a smaller embedded one.
//
// The package has both sides. The node uses Launcher, Precreated, Handle and Attach. The supervisor's
// process begins in Main, where a run drives a Workload. The two exchange lines of JSON (see command
// and report), first over an inherited socket, and after a restart of the node over control.sock.
//
// A machine's directory contains:
//
//	run.json      the latest run and its supervisor, which keeps the file locked while it lives
//	control.sock  where a restarted node reaches that supervisor
//	channel.sock  where the node reaches the run's agent
//	exit.json     the Outcome of the last supervisor, written before run.json is unlocked
//
// A run goes through these states:
//
//	not begun ──launch──► running ──exit──► ended
//	                      │     ▲             ▲
//	               snapshot     resume        │
//	                      ▼     │             │
//	                    snapshotted ──discard─┘
//
// A run's number is launched at most once, because a supervisor checks and writes run.json under the
// lock. A snapshotted run has no process, not even a supervisor. Each snapshot is resumed at most
// once, because the supervisor that resumes it first removes exit.json, and syncs that removal.
package supervisor
