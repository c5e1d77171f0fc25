package load

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"time"
)

type item struct {
	ID    int
	Name  string
	Price float64
}

// serve answers each request with a little JSON, so that it sleeps and wakes often.
func serve() (Load, error) {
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
	server := &http.Server{Handler: mux, IdleTimeout: time.Hour}
	go func() { _ = server.Serve(listener) }()
	return Load{Addr: listener.Addr().String()}, nil
}

const (
	connections     = 2
	requestsPerTurn = 50 // on each connection
)

// Client makes the requests of the HTTP load.
type Client struct{ conns []*connection }

type connection struct {
	net.Conn
	reader    *bufio.Reader
	latencies [requestsPerTurn]time.Duration
	err       error
}

// Dial connects to a [Load.Addr].
func Dial(addr string) (*Client, error) {
	c := new(Client)
	for range connections {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.conns = append(c.conns, &connection{Conn: conn, reader: bufio.NewReader(conn)})
	}
	return c, nil
}

// Turn sends each request once the last on its connection is answered, and appends
// how long they took.
func (c *Client) Turn(latencies []time.Duration) (_ []time.Duration, err error) {
	var wg sync.WaitGroup
	for _, conn := range c.conns {
		wg.Go(func() {
			for i := 0; i < requestsPerTurn && conn.err == nil; i++ {
				began := time.Now()
				conn.err = conn.request()
				conn.latencies[i] = time.Since(began)
			}
		})
	}
	wg.Wait()
	for _, conn := range c.conns {
		latencies, err = append(latencies, conn.latencies[:]...), errors.Join(err, conn.err)
	}
	return latencies, err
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

// Close ends the connections.
func (c *Client) Close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}
