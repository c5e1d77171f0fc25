package demangle

import (
	"strconv"
	"strings"
)

// printer writes a tree the way that GNU's tools do.
type printer struct {
	*output
	descent
	scope     *scope
	inClosure *node // whose parameters are being printed
	element   int   // of the packs, from 1, while an expansion is printed
}

// scope holds the template arguments that parameters refer to.
type scope struct {
	arguments []*node
	outer     *scope
}

func (p *printer) print(n *node) {
	p.left(n)
	p.right(n)
}

// argument returns what a parameter stands for.
func (p *printer) argument(n *node) *node {
	i, _ := strconv.Atoi(n.text)
	require(p.scope != nil && i <= len(p.scope.arguments))
	return p.scope.arguments[i-1]
}

// resolve follows parameters, and leaves the scope as the result needs it.
func (p *printer) resolve(n *node) *node {
	for n.kind == parameter && p.inClosure == nil {
		n = p.argument(n)
		if p.scope = p.scope.outer; n.kind == pack && p.element > 0 {
			require(p.element <= len(n.kids))
			n = n.kids[p.element-1]
		}
	}
	return n
}

// target returns what a pointer leads to, and its symbol. References to references collapse.
func (p *printer) target(n *node) (to *node, symbol string) {
	to, symbol = p.resolve(n.kids[0]), n.text
	for symbol != "*" && to.kind == pointer && to.text != "*" {
		symbol = min(symbol, to.text)
		to = p.resolve(to.kids[0])
	}
	return to, symbol
}

// declarator returns function or array if a type is one, which is printed around what it declares.
func (p *printer) declarator(n *node) kind {
	outer := p.scope
	for n = p.resolve(n); n.kind == qualified; {
		n = p.resolve(n.kids[0])
	}
	if p.scope = outer; n.kind == function || n.kind == array {
		return n.kind
	}
	return word
}

// left prints all of a node but what follows the name in a declaration.
func (p *printer) left(n *node) {
	depth, outer := p.enter(), p.scope
	switch n = p.resolve(n); n.kind {
	case word:
		p.write(n.text)
	case form, simple:
		p.fill(n.text, n.kids...)
	case scoped:
		p.fill("@::@", n.kids...)
	case tagged:
		p.fill("@[abi:@]", n.kids[0], newWord(n.text))
	case list, pack:
		for i, start := 0, len(p.text); i < len(n.kids); i++ {
			p.item(n.kids[i], start)
		}
	case expansion:
		p.expand(n.kids[0])
	case template:
		p.template(n)
	case parameter:
		p.closureParameter(n)
	case closure:
		p.closure(n)
	case pointer:
		p.pointer(n)
	case qualified:
		p.left(n.kids[0])
		p.write(n.text)
	case function:
		p.result(n.kids[0])
	case array:
		p.left(n.kids[0])
	case builtin:
		p.print(n.kids[0])
	case declaration:
		p.fill("@ @", n.kids[1], n.kids[0])
	case operand:
		p.operand(n.kids[0])
	}
	p.scope = outer
	p.leave(depth)
}

func (p *printer) right(n *node) {
	depth, outer := p.enter(), p.scope
	switch n = p.resolve(n); n.kind {
	case pointer:
		to, _ := p.target(n)
		if p.declarator(to) != word {
			p.write(")")
		}
		p.right(to)
	case qualified:
		p.right(n.kids[0])
	case function:
		p.fill("(@)@", n.kids[1:]...)
		p.right(n.kids[0])
	case array:
		if !p.after("]") {
			p.write(" ")
		}
		p.fill("[@]", n.kids[1])
		p.right(n.kids[0])
	}
	p.scope = outer
	p.leave(depth)
}

// fill prints a form. A kid may be nil.
func (p *printer) fill(text string, kids ...*node) {
	for _, kid := range kids {
		before, after, _ := strings.Cut(text, "@")
		if p.write(before); kid != nil {
			p.print(kid)
		}
		text = after
	}
	p.write(text)
}

// item prints one of a list that began at start. An empty pack leaves no comma.
func (p *printer) item(n *node, start int) {
	before := len(p.text)
	if before > start {
		p.write(", ")
	}
	at := len(p.text)
	if p.print(n); len(p.text) == at {
		p.text = p.text[:before]
	}
}

func (p *printer) expand(pattern *node) {
	elements := p.packIn(pattern)
	if elements == nil {
		p.operand(pattern)
		p.write("...")
		return
	}
	outer, start := p.element, len(p.text)
	for i := range elements.kids {
		p.element = i + 1
		p.item(pattern, start)
	}
	p.element = outer
}

func (p *printer) packIn(n *node) *node {
	if n == nil || n.kind == expansion || n.kind == closure || p.inClosure != nil {
		return nil
	}
	defer p.leave(p.enter())
	if n.kind == parameter && p.argument(n).kind == pack {
		return p.argument(n)
	}
	for _, kid := range n.kids {
		if found := p.packIn(kid); found != nil {
			return found
		}
	}
	return nil
}

func (p *printer) template(n *node) {
	outer := p.scope
	if n.kids[0].bare().text == conversion { // whose type may name these arguments
		p.scope = &scope{n.kids[1].kids, outer}
	}
	p.print(n.kids[0])
	if p.scope = outer; p.after("<") {
		p.write(" ")
	}
	if p.fill("<@", n.kids[1]); p.after(">") {
		p.write(" ")
	}
	p.write(">")
}

func (p *printer) closure(n *node) {
	outer := p.inClosure
	p.inClosure = n
	if p.write("{lambda"); n.kids[0] != nil {
		p.fill("<@>", n.kids[0])
	}
	p.fill("(@)#@}", n.kids[1], newWord(n.text))
	p.inClosure = outer
}

// closureParameter prints one that a lambda has declared, or else one that is auto.
func (p *printer) closureParameter(n *node) {
	i, _ := strconv.Atoi(n.text)
	if declared := p.inClosure.kids[0]; declared != nil && i <= len(declared.kids) {
		p.print(declared.kids[i-1].kids[0])
		return
	}
	p.write("auto:")
	p.write(n.text)
}

// result prints the beginning of a function's type.
func (p *printer) result(n *node) {
	p.left(n)
	outer := p.scope
	for n = p.resolve(n); n.kind == pointer || n.kind == qualified; {
		n = p.resolve(n.kids[0])
	}
	if p.scope = outer; n.kind != function && n.kind != array {
		p.write(" ")
	}
}

func (p *printer) pointer(n *node) {
	outer := p.scope
	to, symbol := p.target(n)
	p.left(to)
	around := p.declarator(to)
	switch {
	case around == array:
		p.write(" (")
	case around == function && (p.after(" ") || p.after("(*") && len(n.kids) == 1):
		p.write("(")
	case around == function:
		p.write(" (")
	case len(n.kids) > 1:
		p.write(" ")
	}
	if p.scope = outer; len(n.kids) > 1 {
		p.fill("@::", n.kids[1])
	}
	p.write(symbol)
}

func (p *printer) operand(n *node) {
	if n.kind == word || n.kind == simple || n.kind == scoped {
		p.print(n)
	} else {
		p.fill("(@)", n)
	}
}
