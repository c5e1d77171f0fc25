package otlpclient

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

// maxDetail is how much of a backend's words an error repeats, in bytes.
const maxDetail = 300

// secrets are the strings that no error may hold. Backends and proxies repeat
// what they were sent, so all foreign text is searched for them.
type secrets struct{ *strings.Replacer }

func secretsOf(s otlpenv.Settings) secrets {
	var values []string
	for key, value := range Headers(s) {
		if key != versionHeader {
			// A token may come back without the "Bearer" before it.
			values = append(append(values, value), strings.Fields(value)...)
		}
	}
	if s.URL != nil {
		password, _ := s.URL.User.Password()
		values = append(values, s.URL.User.Username(), password, s.URL.RawQuery)
		for _, list := range s.URL.Query() {
			values = append(values, list...)
		}
	}
	var forms []string
	for _, v := range values {
		if quoted := strconv.Quote(v); v != "" {
			forms = append(forms, v, quoted[1:len(quoted)-1], url.QueryEscape(v), url.PathEscape(v))
		}
	}
	// The replacer prefers what comes first, and one secret may begin another.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "[hidden]")
	}
	return secrets{strings.NewReplacer(pairs...)}
}

// hide returns text without secrets, as one short printable line.
func (s secrets) hide(text string) string {
	text = s.Replace(text)
	if len(text) > maxDetail {
		text = text[:maxDetail] + "..."
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text))
}
