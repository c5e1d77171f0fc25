package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/profiler"
)

// A tenant is a customer. Tenants differ in size, as the profile will show.
type tenant struct {
	name   string
	orders []byte // in JSON
}

type order struct {
	ID    int     `json:"id"`
	Item  string  `json:"item"`
	Price float64 `json:"price"`
}

func newTenant(name string, size int) tenant {
	orders := make([]order, size)
	for i := range orders {
		orders[i] = order{i, fmt.Sprintf("item %d", i*i%997), float64(i*31%5000) / 100}
	}
	data, _ := json.Marshal(orders) // plain numbers and strings cannot fail
	return tenant{name, data}
}

// newService returns the service, and the paths that keep it busy.
func newService() (mux *http.ServeMux, paths []string) {
	tenants := []tenant{newTenant("acme", 2000), newTenant("globex", 6000), newTenant("initech", 20000)}
	routes := map[string]route{"/discount/": discount, "/backup/": backup, "/archive/": archive}
	if err := loadZlib(); err != nil {
		fmt.Printf("Leaving out /archive, the route that calls C: %v.\n", err)
		delete(routes, "/archive/")
	}
	mux = http.NewServeMux()
	for path, work := range routes {
		mux.Handle("GET "+path+"{tenant}", handle(work, tenants))
	}
	mux.Handle("GET /price/{tenant}", handle(lookUpPrice, tenants))
	for _, t := range tenants {
		for path := range routes {
			paths = append(paths, path+t.name)
		}
	}
	return mux, paths
}

// A route does some work for a tenant.
type route func(io.Writer, tenant) error

// handle runs a route, and tags all that it does with the tenant's name.
func handle(work route, tenants []tenant) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, t := range tenants {
			if t.name == r.PathValue("tenant") {
				profiler.Do(r.Context(), func(context.Context) {
					if err := work(w, t); err != nil {
						http.Error(w, err.Error(), http.StatusInternalServerError)
					}
				}, attribute.String("tenant", t.name))
				return
			}
		}
		http.NotFound(w, r)
	}
}

// discount works in Go: it decodes the orders, and encodes them with new prices.
func discount(w io.Writer, t tenant) error {
	var orders []order
	if err := json.Unmarshal(t.orders, &orders); err != nil {
		return err
	}
	for i := range orders {
		orders[i].Price *= 0.9
	}
	return json.NewEncoder(w).Encode(orders)
}

// backup works in the kernel: it writes copies of the orders to a file, and sends
// the file.
func backup(w io.Writer, t tenant) error {
	file, err := os.CreateTemp("", "selfperf-backup-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	for range 24 {
		if _, err := file.Write(t.orders); err != nil {
			return err
		}
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return err
}

// archive works in C: it compresses the orders with zlib.
func archive(w io.Writer, t tenant) error {
	packed, err := compress(t.orders)
	if err != nil {
		return err
	}
	_, err = w.Write(packed)
	return err
}
