package demangle

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// printLegacyRust reports false if a symbol is not of Rust's first mangling: a nested name of
// C++ whose last part is a hash, and in whose others punctuation is escaped.
func printLegacyRust(out *output, symbol string) bool {
	const hashLen = len("17h0123456789abcdefE")
	if at := strings.LastIndex(symbol, "E."); at >= 0 && !strings.HasSuffix(symbol, "E") {
		symbol = symbol[:at+1]
	}
	at := len(symbol) - hashLen
	if at < 2 || symbol[0] != 'N' || !strings.HasPrefix(symbol[at:], "17h") || strings.TrimLeft(symbol[at+3:], decimal+"abcdef") != "E" {
		return false
	}
	for in, separator := (input{rest: symbol[1:at]}), ""; in.rest != ""; separator = "::" {
		part := in.take(in.number(decimal))
		if out.write(separator); strings.HasPrefix(part, "_$") {
			part = part[1:]
		}
		for part != "" {
			var text string
			text, part = unescape(part)
			out.write(text)
		}
	}
	return true
}

// unescape returns what the first character of a part stands for.
func unescape(part string) (text, rest string) {
	if rest, found := strings.CutPrefix(part, ".."); found {
		return "::", rest
	}
	if code, rest, closed := strings.Cut(part[1:], "$"); part[0] == '$' && closed {
		if text = lookUp(";SP @;BP *;RF &;LT <;GT >;LP (;RP );C ,;", code); text != "" {
			return text, rest
		}
		if value, err := strconv.ParseUint(strings.TrimPrefix(code, "u"), 16, 21); err == nil && value >= ' ' {
			return string(rune(value)), rest
		}
	}
	return part[:1], part[1:]
}

// punycode decodes an identifier that is not ASCII: RFC 3492, with _ for its delimiter.
func punycode(encoded string) string {
	const base, tMin, tMax, skew = 36, 1, 26, 38
	require(len(encoded) <= MaxLen)
	cut := strings.LastIndexByte(encoded, '_')
	text, in := []rune(encoded[:max(cut, 0)]), input{rest: encoded[cut+1:]}
	for char, at, bias, damp := 128, 0, 72, 700; in.rest != ""; at, damp = at+1, 2 {
		delta := 0
		for weight, k := 1, base; ; k += base {
			digit, t := strings.Index(lower+decimal, in.take(1)), min(max(k-bias, tMin), tMax)
			require(digit >= 0 && weight < 1<<24)
			if delta += digit * weight; digit < t {
				break
			}
			weight *= base - t
		}
		text = append(text, 0)
		char, at = char+(at+delta)/len(text), (at+delta)%len(text)
		require(char <= utf8.MaxRune)
		copy(text[at+1:], text[at:])
		text[at] = rune(char)

		delta /= damp
		delta += delta / len(text)
		for bias = 0; delta > (base-tMin)*tMax/2; bias += base {
			delta /= base - tMin
		}
		bias += (base - tMin + 1) * delta / (delta + skew)
	}
	return string(text)
}
