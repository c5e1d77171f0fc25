package history

import (
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/selfperf/selfperf/internal/history/store"
	"github.com/selfperf/selfperf/internal/model"
)

// The attributes of a resource that say what ran.
const (
	serviceKey = "service.name"
	versionKey = "service.version"
	hostKey    = "host.name"
)

func describe(r *resource.Resource) map[string]string {
	attributes := map[string]string{}
	for _, kv := range r.Attributes() {
		attributes[string(kv.Key)] = kv.Value.Emit()
	}
	return attributes
}

// resourceOf returns the resource that was described. If that is the running one, it has its types.
func resourceOf(attributes map[string]string, running *resource.Resource) *resource.Resource {
	var list []attribute.KeyValue
	for key, text := range attributes {
		kv := attribute.String(key, text)
		if value, ok := running.Set().Value(kv.Key); ok && value.Emit() == text {
			kv.Value = value
		}
		list = append(list, kv)
	}
	return resource.NewSchemaless(list...)
}

// isOf reports whether a run is of a service, or might be. An empty service stands for all.
// One without a name is called after its executable, which a new release may rename.
func isOf(attributes map[string]string, service string) bool {
	unnamed := func(name string) bool { return name == "" || strings.HasPrefix(name, "unknown_service") }
	return attributes[serviceKey] == service || unnamed(service) || unnamed(attributes[serviceKey])
}

// exported returns the profiles of an incident as they go to exporters.
func exported(in store.Incident, running *resource.Resource) *model.Batch {
	batch := &model.Batch{Resource: resourceOf(in.Resource, running)}
	for _, f := range in.Files {
		if f.Profile == nil {
			continue
		}
		p := *f.Profile
		p.Event = model.IncidentPrefix + strings.ReplaceAll(f.Label(), "-", "_")
		p.ValueType.Name = model.IncidentPrefix + p.ValueType.Name
		p.Comments = append([]string{"incident " + in.ID + ": " + in.Summary}, p.Comments...)
		batch.Profiles = append(batch.Profiles, &p)
	}
	return batch
}
