// Package demangle turns the symbols of C++ (the Itanium ABI) and of Rust into the names that
// their authors wrote: with template arguments, and without parameter types.
//
// That is all a profile shows. It takes an eighth of the code of a general demangler, which would
// be the largest part of what the profiler adds to a program. The tests compare it with GNU's.
package demangle

import "strings"

// Bounds on one symbol. A short one can stand for an exponentially long name.
const (
	// MaxLen is the number of bytes at which a name is cut.
	MaxLen = 1024

	maxDepth = 256
	maxSteps = 1 << 16
)

// Name returns the name for a symbol. It reports false for one that is not mangled, is damaged,
// or uses a part of the grammar that is not known.
func Name(symbol string) (name string, ok bool) {
	text, why := run(symbol)
	if why != nil && why != full || len(text) == 0 {
		return "", false
	}
	return strings.ToValidUTF8(string(text[:min(len(text), MaxLen)]), "?"), true
}

// run also returns the panic that ended it, if any.
func run(symbol string) (text []byte, why any) {
	var out output
	defer func() { text, why = out.text, recover() }()
	if rest, found := strings.CutPrefix(symbol, "_R"); found {
		printRust(&out, rest)
	} else if rest, found = strings.CutPrefix(symbol, "_Z"); found && !printLegacyRust(&out, rest) {
		tree, _ := (&parser{input: input{rest: rest}}).encoding(true)
		(&printer{output: &out}).print(tree)
	}
	return nil, nil
}

// stop is the panic that ends a descent early.
type stop int

const (
	invalid stop = iota
	full
)

func require(condition bool) {
	if !condition {
		panic(invalid)
	}
}

// descent bounds a recursion.
type descent struct{ depth, steps int }

// enter is used as "defer d.leave(d.enter())".
//
//go:noinline
func (d *descent) enter() (depth int) {
	d.depth, d.steps = d.depth+1, d.steps+1
	require(d.depth <= maxDepth && d.steps <= maxSteps)
	return d.depth - 1
}

func (d *descent) leave(depth int) { d.depth = depth }

// input is what is left of a symbol. Its methods, like the other small ones here, have so many
// callers that inlining them would double the package's code.
type input struct {
	rest string
	descent
}

// peek returns 0 past the end.
//
//go:noinline
func (in *input) peek(ahead int) byte {
	if ahead < len(in.rest) {
		return in.rest[ahead]
	}
	return 0
}

//go:noinline
func (in *input) take(n int) (taken string) {
	require(n <= len(in.rest))
	taken, in.rest = in.rest[:n], in.rest[n:]
	return taken
}

//go:noinline
func (in *input) eat(prefix string) (found bool) {
	in.rest, found = strings.CutPrefix(in.rest, prefix)
	return found
}

//go:noinline
func (in *input) expect(prefix string) { require(in.eat(prefix)) }

// span takes the longest run of bytes from a set.
//
//go:noinline
func (in *input) span(set string) string {
	return in.take(len(in.rest) - len(strings.TrimLeft(in.rest, set)))
}

// at says whether the next byte is in a set.
//
//go:noinline
func (in *input) at(set string) bool { return strings.IndexByte(set, in.peek(0)) >= 0 }

const (
	decimal = "0123456789"
	lower   = "abcdefghijklmnopqrstuvwxyz"
	upper   = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// number takes at least one of the digits.
func (in *input) number(digits string) (n int) {
	text := in.span(digits)
	require(text != "")
	for i := range len(text) {
		require(n < 1<<24)
		n = n*len(digits) + strings.IndexByte(digits, text[i])
	}
	return n
}

// index takes "_" for 0, and a number and "_" for one more than that.
func (in *input) index(digits string) (n int) {
	if !in.at("_") {
		n = in.number(digits) + 1
	}
	in.expect("_")
	return n
}

// lookUp returns the text for a code in a table of the form ";code text;code text;", or "".
//
//go:noinline
func lookUp(table, code string) string {
	_, rest, _ := strings.Cut(table, ";"+code+" ")
	text, _, _ := strings.Cut(rest, ";")
	return text
}

// output is the name so far.
type output struct {
	text  []byte
	muted bool
}

//go:noinline
func (o *output) write(text string) {
	if !o.muted {
		if o.text = append(o.text, text[:min(len(text), MaxLen)]...); len(o.text) >= MaxLen {
			panic(full)
		}
	}
}

// after says whether the last byte is in a set.
//
//go:noinline
func (o *output) after(set string) bool {
	return len(o.text) > 0 && strings.IndexByte(set, o.text[len(o.text)-1]) >= 0
}
