package native

import (
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// maxNameBits cuts a demangled name at 1<<maxNameBits bytes. A short mangled
// name can stand for an exponentially long one.
const maxNameBits = 10

// readable returns the name of a symbol as its author would write it, without
// parameter types.
func readable(symbol string) (name string) {
	if base, ok := strings.CutSuffix(symbol, pltSuffix); ok {
		return readable(base) + pltSuffix
	}
	defer func() {
		if recover() != nil { // the demangler is not hardened
			name = symbol
		}
	}()
	name = demangle.Filter(withoutClone(symbol), demangle.NoParams, demangle.NoEnclosingParams, demangle.MaxLength(maxNameBits))
	if name == "" {
		return symbol
	}
	return strings.ToValidUTF8(name, "\uFFFD")
}

// withoutClone drops the suffixes that compilers give to the copies and parts
// of a function, as in f.constprop.0.isra.0.
func withoutClone(symbol string) string {
	base, suffixes, _ := strings.Cut(symbol, ".")
	kind, _, _ := strings.Cut(suffixes, ".")
	kinds := []string{"cold", "constprop", "isra", "llvm", "localalias", "lto_priv", "part", "__uniq"}
	if base != "" && slices.Contains(kinds, kind) {
		return base
	}
	return symbol
}
