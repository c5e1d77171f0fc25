package native

import (
	"slices"
	"strings"

	"github.com/selfperf/selfperf/internal/code/symbol/demangle"
)

// readable returns the name of a symbol as its author would write it, without
// parameter types.
func readable(symbol string) string {
	if base, ok := strings.CutSuffix(symbol, pltSuffix); ok {
		return readable(base) + pltSuffix
	}
	symbol = withoutClone(symbol)
	if name, ok := demangle.Name(symbol); ok {
		return name
	}
	return strings.ToValidUTF8(symbol, "\uFFFD")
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
