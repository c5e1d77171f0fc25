package demangle

// node is a part of a C++ symbol. A substitution is the same node again.
type node struct {
	kind kind
	text string
	kids []*node
}

type kind uint8

// The kinds, and their kids.
const (
	word        kind = iota // its text, as it is
	form                    // its text, in which each @ stands for the next kid
	simple                  // a form that needs no parentheses as an operand
	scoped                  // the scope, the name
	tagged                  // the name; its text is an ABI tag
	list                    // any number, printed with commas
	pack                    // a list that an expansion goes through
	expansion               // the pattern
	template                // the name, the arguments
	parameter               // of a template; its text is its number from 1
	closure                 // the template's parameters or nil, the function's; its text is its number
	pointer                 // the type, and for a member its class; its text is *, & or &&
	qualified               // the type; its text is the qualifiers
	function                // the result, the parameters, and what follows those
	array                   // the element, the length
	operand                 // an expression inside another
	builtin                 // its name; its text is its code
	declaration             // of a template parameter: its name, what it is
)

//go:noinline
func newNode(k kind, text string, kids ...*node) *node {
	return &node{k, text, append([]*node(nil), kids...)}
}

//go:noinline
func newWord(text string) *node { return &node{text: text} }

// bare returns the last part of a name, without template arguments or tags.
func (n *node) bare() *node {
	for {
		switch n.kind {
		case scoped:
			n = n.kids[1]
		case template, tagged:
			n = n.kids[0]
		default:
			return n
		}
	}
}
