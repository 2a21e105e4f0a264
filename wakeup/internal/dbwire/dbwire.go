// Package dbwire follows a connection to a database, far enough to tell when the server owes the
// client nothing. In any doubt, as under the database's own TLS, it says that the connection is in use.
package dbwire

import "rouse/internal/model/machine"

// Conversation takes every byte of one connection, in pieces of any size. It is not safe for concurrent use.
type Conversation interface {
	ClientSent(piece []byte)
	ServerSent(piece []byte)
	// Idle reports whether every query has had its whole answer.
	Idle() bool
	// Lost reports whether the bytes can no longer be followed. Idle is then false for good.
	Lost() bool
}

// Follow returns a Conversation for a new connection, or nil if the protocol is not one that it follows.
func Follow(database machine.Database) Conversation {
	switch database {
	case machine.Postgres:
		return &postgres{}
	case machine.Redis:
		return &redis{}
	default:
		return nil
	}
}
