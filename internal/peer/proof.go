package peer

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
)

// A connection for visitors' requests begins with proofs of the key, in one
// round trip. Only the mesh encrypts what follows them.
//
//	edge → host   version, edge's nonce
//	host → edge   version, host's nonce, host's proof
//	edge → host   edge's proof, and at once its first request
//
// A proof covers both nonces, the side that makes it and the host's name.
const (
	proofVersion = 1
	nonceSize    = 16
)

// ErrStranger is a peer that did not prove the cluster key.
var ErrStranger = errors.New("it has another cluster key, or is another node")

var errVersion = errors.New("it does not speak this version of the cluster's protocol")

type greeting [1 + nonceSize]byte

func newGreeting() (g greeting) {
	g[0] = proofVersion
	rand.Read(g[1:])
	return g
}

// proofs returns the one to send, and then the others to accept.
func (k *Key) proofs(side, host string, fromEdge, fromHost greeting) (proofs [][]byte) {
	for _, key := range k.Derive("requests " + side) {
		mac := hmac.New(sha256.New, key)
		mac.Write(fromEdge[:])
		mac.Write(fromHost[:])
		mac.Write([]byte(host))
		proofs = append(proofs, mac.Sum(nil))
	}
	return proofs
}

// Greet is the edge's side of the proofs. The caller sets a deadline.
func (k *Key) Greet(conn io.ReadWriter, host string) error {
	ours := newGreeting()
	if _, err := conn.Write(ours[:]); err != nil {
		return err
	}
	theirs, err := readGreeting(conn)
	if err != nil {
		return err
	}
	if err := checkProof(conn, k.proofs("host", host, ours, theirs)); err != nil {
		return err
	}
	_, err = conn.Write(k.proofs("edge", host, ours, theirs)[0])
	return err
}

// Welcome is the host's side of the proofs. It reads nothing beyond them.
func (k *Key) Welcome(conn io.ReadWriter, host string) error {
	theirs, err := readGreeting(conn)
	if err != nil {
		return err
	}
	ours := newGreeting()
	if _, err := conn.Write(append(ours[:], k.proofs("host", host, theirs, ours)[0]...)); err != nil {
		return err
	}
	return checkProof(conn, k.proofs("edge", host, theirs, ours))
}

func readGreeting(r io.Reader) (g greeting, err error) {
	if _, err = io.ReadFull(r, g[:]); err == nil && g[0] != proofVersion {
		err = errVersion
	}
	return g, err
}

func checkProof(r io.Reader, accepted [][]byte) error {
	got := make([]byte, sha256.Size)
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !slices.ContainsFunc(accepted, func(want []byte) bool { return hmac.Equal(got, want) }) {
		return ErrStranger
	}
	return nil
}
