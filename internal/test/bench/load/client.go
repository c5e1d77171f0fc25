package load

import (
	"bufio"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	connections     = 2
	requestsPerTurn = 50 // on each connection
)

// Client makes the requests of a load that is a server.
type Client struct {
	conns []*connection
	call  func(*connection) error
}

type connection struct {
	net.Conn
	reader    *bufio.Reader
	subject   string // for NATS
	latencies [requestsPerTurn]time.Duration
	err       error
}

// Dial connects to the [Load.Addr] of the load with the given name.
func Dial(name, addr string) (*Client, error) {
	c := &Client{call: (*connection).request}
	if name == NATS {
		c.call = (*connection).echo
	}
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
				conn.err = c.call(conn)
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

// Close ends the connections.
func (c *Client) Close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}
