package peer

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
)

// A link, which carries visitors' requests, begins with a handshake of one round trip, in
// which both sides prove the cluster key. Only the mesh encrypts what follows.
//
//	edge → host   version, edge's nonce
//	host → edge   version, host's nonce, host's proof
//	edge → host   edge's proof, and at once its first request
//
// A proof covers both versions and nonces, the side that makes it and the host's name.
const nonceSize = 16

// LinkVersion names the protocol that follows the handshake. A host answers with the edge's
// version, or closes the connection if it does not know that version.
type LinkVersion byte

// Every release speaks SerialLink, which carries one request at a time as HTTP/1.1.
const (
	SerialLink      LinkVersion = 1
	MultiplexedLink LinkVersion = 2
	// VolumeLink carries no requests, but a volume's writes from one host to its mirror's.
	VolumeLink LinkVersion = 3
)

// ErrWrongKey means that a peer did not prove the cluster key.
var ErrWrongKey = errors.New("it has another cluster key, or is another node")

var errVersion = errors.New("it does not speak this version of the cluster's protocol")

type greeting [1 + nonceSize]byte

func newGreeting(version LinkVersion) (g greeting) {
	g[0] = byte(version)
	rand.Read(g[1:])
	return g
}

// proofs returns one proof for each secret. The first is the proof to send, and any is accepted.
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

// Greet is the edge's side of the handshake. The caller sets a deadline.
func (k *Key) Greet(conn io.ReadWriter, host string, version LinkVersion) error {
	ours := newGreeting(version)
	if _, err := conn.Write(ours[:]); err != nil {
		return err
	}
	theirs, err := readGreeting(conn)
	if err != nil {
		return err
	}
	if theirs[0] != ours[0] {
		return errVersion
	}
	if err := checkProof(conn, k.proofs("host", host, ours, theirs)); err != nil {
		return err
	}
	_, err = conn.Write(k.proofs("edge", host, ours, theirs)[0])
	return err
}

// Welcome is the host's side of the handshake. It reads no byte beyond the handshake.
func (k *Key) Welcome(conn io.ReadWriter, host string) (LinkVersion, error) {
	theirs, err := readGreeting(conn)
	if err != nil {
		return 0, err
	}
	version := LinkVersion(theirs[0])
	ours := newGreeting(version)
	if _, err := conn.Write(append(ours[:], k.proofs("host", host, theirs, ours)[0]...)); err != nil {
		return 0, err
	}
	return version, checkProof(conn, k.proofs("edge", host, theirs, ours))
}

func readGreeting(r io.Reader) (g greeting, err error) {
	_, err = io.ReadFull(r, g[:])
	if version := LinkVersion(g[0]); err == nil && (version < SerialLink || version > VolumeLink) {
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
		return ErrWrongKey
	}
	return nil
}
