// Package otlpenc writes batches as requests of OTLP's profiles signal, version
// 1.11, and reads the answers.
//
// It works on the wire format, because the generated types would add more to a
// program than all the rest of the profiler. Field numbers are those of
// opentelemetry/proto/profiles/v1development/profiles.proto; the module in
// internal/test/collector checks them against the generated types.
package otlpenc

import (
	"runtime/debug"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"

	"github.com/selfperf/selfperf/internal/model"
)

// ScopeName names the instrumentation scope. Parca begins each profile type with it.
const ScopeName = "selfperf"

// Options are what is the same in all requests to one backend.
type Options struct {
	// Version is that of the scope. Reading it with [Version] is too slow for each request.
	Version string
	// NoThreads leaves out thread.id and thread.name.
	NoThreads bool
	// RepeatFunctions lists each function twice, and refers to the second, for
	// a backend that reads the entry before the one referred to.
	RepeatFunctions bool
}

// Request is a batch, or a part of one.
type Request struct {
	options  Options
	resource *resource.Resource
	parts    []part
}

// part is a run of a profile's samples.
type part struct {
	profile *model.Profile
	samples []model.Sample
}

// NewRequest returns the request for all of b.
func NewRequest(b *model.Batch, o Options) Request {
	r := Request{options: o, resource: b.Resource}
	for _, p := range b.Profiles {
		if len(p.Samples) > 0 {
			r.parts = append(r.parts, part{p, p.Samples})
		}
	}
	return r
}

// Split divides the samples evenly, and reports false if there is only one.
func (r Request) Split() (first, second Request, ok bool) {
	total := 0
	for _, p := range r.parts {
		total += len(p.samples)
	}
	first, second = r, r
	first.parts, second.parts = nil, nil
	room := total / 2
	for _, p := range r.parts {
		n := min(room, len(p.samples))
		room -= n
		if n > 0 {
			first.parts = append(first.parts, part{p.profile, p.samples[:n]})
		}
		if n < len(p.samples) {
			second.parts = append(second.parts, part{p.profile, p.samples[n:]})
		}
	}
	return first, second, total > 1
}

// Encode returns an ExportProfilesServiceRequest, or nil if there is nothing to
// say. Profiles without samples are left out: Parca refuses a request for one.
func (r Request) Encode() []byte {
	locations, samples := 0, 0
	for _, p := range r.parts {
		locations, samples = max(locations, len(p.profile.Locations)), samples+len(p.samples)
	}
	d := newDictionary(r.options, locations, samples)
	var profiles message
	for _, p := range r.parts {
		if encoded := encodeProfile(d, p, r.options); encoded != nil {
			profiles = profiles.bytes(2, encoded)
		}
	}
	if profiles == nil {
		return nil
	}
	scope := message{}.text(1, ScopeName)
	if r.options.Version != "" {
		scope = scope.text(2, r.options.Version)
	}
	scopeProfiles := append(message{}.bytes(1, scope), profiles...).text(3, semconv.SchemaURL)
	resourceProfiles := message{}.bytes(1, encodeResource(r.resource)).bytes(2, scopeProfiles)
	if url := r.resource.SchemaURL(); url != "" {
		resourceProfiles = resourceProfiles.text(3, url)
	}
	return d.appendTo(message{}.bytes(1, resourceProfiles), 2)
}

func encodeResource(r *resource.Resource) message {
	var m message
	for _, kv := range r.Attributes() {
		if kv.Value.Type() != attribute.INVALID {
			m = m.bytes(1, keyValue(kv))
		}
	}
	return m
}

// Version returns the version of this module in the program, if it is known.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range info.Deps {
			if m.Path == "github.com/selfperf/selfperf" && m.Replace == nil {
				return m.Version
			}
		}
	}
	return ""
}
