package queue

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"fmt"

	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/selfperf/selfperf/internal/model"
)

// packed is a batch that has to wait, at a small part of its size and free of pointers, so that
// an outage costs the host little memory and its garbage collector no work.
type packed struct {
	data     []byte
	resource *resource.Resource
	err      error
}

func pack(b *model.Batch) packed {
	var out bytes.Buffer
	zw, _ := flate.NewWriter(&out, flate.BestSpeed) // the level is valid
	err := json.NewEncoder(zw).Encode(b.Profiles)
	_ = zw.Close() // a bytes.Buffer takes every write
	return packed{bytes.Clone(out.Bytes()), b.Resource, err}
}

func (p packed) unpack() (*model.Batch, error) {
	b, err := &model.Batch{Resource: p.resource}, p.err
	if err == nil {
		err = json.NewDecoder(flate.NewReader(bytes.NewReader(p.data))).Decode(&b.Profiles)
	}
	if err != nil {
		return nil, fmt.Errorf("keeping a batch in the queue: %w", err)
	}
	return b, nil
}
