package load

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"time"
)

type item struct {
	ID    int
	Name  string
	Price float64
}

// serve answers each request with a little JSON, so that it sleeps and wakes often.
func serve(wrap func(http.Handler) http.Handler) (Load, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return Load{}, err
	}
	// Without a heap of its own, the service would collect garbage so often that any
	// profiler's memory would speed it up.
	heap := make([]byte, 32<<20)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		items := make([]item, 40)
		for i := range items {
			items[i] = item{i, r.PathValue("id") + "-" + strconv.Itoa(i), float64(i) * 1.25}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(items) // the client reports a broken answer
		runtime.KeepAlive(heap)
	})
	server := &http.Server{Handler: wrap(mux), IdleTimeout: time.Hour}
	go func() { _ = server.Serve(listener) }()
	return Load{Addr: listener.Addr().String()}, nil
}

func (c *connection) request() error {
	if _, err := io.WriteString(c, "GET /orders/42 HTTP/1.1\r\nHost: bench\r\n\r\n"); err != nil {
		return err
	}
	answer, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return fmt.Errorf("the service answered %s", answer.Status)
	}
	_, err = io.Copy(io.Discard, answer.Body)
	return err
}
