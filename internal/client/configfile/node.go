package configfile

type kind int

const (
	null kind = iota
	text
	integer
	float
	boolean
	date
	list
	table
)

func (k kind) String() string {
	return [...]string{"empty", "text", "a number", "a number with a point", "true or false", "a date or a time", "a list", "a table"}[k]
}

// node is a value as it was written.
type node struct {
	kind kind
	line int
	// key is the node's name in its table, and text the value of a scalar.
	key, text string
	// spelling is how a whole number was written, if that differs from text, as 0x10 or 010 does.
	spelling string
	children []*node
	byKey    map[string]*node
	// read is set once the node has been asked for, and opened once its children have.
	read, opened bool
}

// put adds a child to a table, and reports whether its key was free.
func (n *node) put(key string, child *node) bool {
	if n.byKey[key] != nil {
		return false
	}
	if n.byKey == nil {
		n.byKey = map[string]*node{}
	}
	child.key = key
	n.byKey[key] = child
	n.children = append(n.children, child)
	return true
}
