package web

import (
	"bytes"
	"io"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/internal/request/tagframes"
)

// readTagFrames turns the frames that carry tags into labels.
func readTagFrames(p *profile.Profile) {
	hidden := func(l *profile.Location) bool {
		return len(l.Line) > 0 && strings.HasPrefix(l.Line[len(l.Line)-1].Function.Name, tagframes.Package)
	}
	overrides := func(line profile.Line) bool { return tagframes.Overrides(line.Function.Name) }
	// A goroutine's labels are in the profile already.
	labelled := len(p.SampleType) == 1
	for _, s := range p.Sample {
		for i, l := range s.Location {
			if labelled || slices.ContainsFunc(l.Line, overrides) {
				break
			}
			if !tagframes.Begins(uintptr(l.Address + 1)) {
				continue
			}
			var pcs []uintptr
			for _, outer := range s.Location[i:] {
				pcs = append(pcs, uintptr(outer.Address+1))
			}
			s.Label = map[string][]string{}
			for _, tag := range tagframes.Read(pcs) {
				s.Label[tag.Key] = []string{tag.Value}
			}
			break
		}
		s.Location = slices.DeleteFunc(s.Location, hidden)
	}
	p.Location = slices.DeleteFunc(p.Location, hidden)
	p.Function = slices.DeleteFunc(p.Function, func(f *profile.Function) bool { return strings.HasPrefix(f.Name, tagframes.Package) })
}

// writeText writes a profile for people, without the lines of those frames.
func writeText(w io.Writer, source *pprof.Profile, debug int) error {
	var text, kept bytes.Buffer
	if err := source.WriteTo(&text, debug); err != nil {
		return err
	}
	position := false // in a traceback, the line after a function's
	for line := range bytes.Lines(text.Bytes()) {
		if !position && !bytes.Contains(line, []byte(tagframes.Package)) {
			kept.Write(line)
		}
		position = bytes.HasPrefix(line, []byte(tagframes.Package))
	}
	_, err := kept.WriteTo(w)
	return err
}
