package native

import (
	"runtime/debug"
	"testing"
	"unicode/utf8"
)

// manglings are as gcc 12 and rustc 1.95 emit them.
func manglings() map[string]string {
	return map[string]string{
		"_ZN4shop4CartIlE4fillEl":                    "shop::Cart<long>::fill",
		"_ZN4shop8checkoutEi.cold":                   "shop::checkout",
		"_ZN4shop8checkoutEi@plt":                    "shop::checkout@plt",
		"_ZN4shop4cart5total17h4db32ace078d1118E":    "shop::cart::total",
		"_RINvNtCskK9ONXSS8Nz_4shop4cart5totalmEB4_": "shop::cart::total::<u32>",
		"hidden.constprop.0.isra.0":                  "hidden",
		"main.main":                                  "main.main",
		"_Znonsense":                                 "_Znonsense",
	}
}

func TestReadable(t *testing.T) {
	for symbol, want := range manglings() {
		if got := readable(symbol); got != want {
			t.Errorf("%s: got %q, want %q", symbol, got, want)
		}
	}
}

func FuzzReadable(f *testing.F) {
	for symbol := range manglings() {
		f.Add(symbol)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		if got := readable(symbol); utf8.ValidString(symbol) && !utf8.ValidString(got) || got == "" && symbol != "" {
			t.Errorf("got %q", got)
		}
	})
}

func TestGoMemoryLimitIsSeen(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(minHeadroom))
	if got := headroom(); got >= minHeadroom {
		t.Errorf("%d bytes are left under a limit of %d", got, minHeadroom)
	}
}
