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
	// key is its name in its table, and text the value of a scalar.
	key, text string
	// spelling is set for a whole number that is not written as its text is.
	spelling string
	children []*node
	byKey    map[string]*node
	// read is set once it has been looked at, and opened once its keys have.
	read, opened bool
}

// put adds a child to a table, and reports whether its key was free.
func (n *node) put(key string, child *node) bool {
	if n.byKey[key] != nil {
		return false
	} else if n.byKey == nil {
		n.byKey = map[string]*node{}
	}
	child.key, n.byKey[key], n.children = key, child, append(n.children, child)
	return true
}
