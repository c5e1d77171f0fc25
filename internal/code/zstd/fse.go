package zstd

import "math/bits"

// stateEntry is one state of a table of finite state entropy. The next is base and so many bits.
type stateEntry struct {
	symbol, bits uint8
	base         uint16
}

// decoder is a position in such a table.
type decoder struct {
	table []stateEntry
	stateEntry
}

func newDecoder(table []stateEntry, b *backward) decoder {
	return decoder{table, table[b.read(uint8(bits.Len(uint(len(table)))-1))]}
}

func (d *decoder) step(b *backward) { d.stateEntry = d.table[int(d.base)+b.read(d.bits)] }

// readTable reads how probable each symbol is.
func readTable(in *input, maxLog, symbols int) []stateEntry {
	log, at := 5+bitsAt(*in, 0, 4), 4
	require(log <= maxLog)
	var counts []int16
	for left := 1 << log; left > 0; {
		// A count is from -1 to left. The lowest take one bit less.
		n := bits.Len(uint(left + 1))
		value, short := bitsAt(*in, at, n), 1<<n-left-2
		if low := value &^ (1 << (n - 1)); low < short {
			value, n = low, n-1
		} else if value != low {
			value -= short
		}
		at, counts = at+n, append(counts, int16(value-1))
		if left -= max(value-1, 1-value); value == 1 {
			for zeros := 3; zeros == 3 && len(counts) <= symbols; at += 2 {
				zeros = bitsAt(*in, at, 2)
				counts = append(counts, make([]int16, zeros)...)
			}
		}
		require(len(counts) <= symbols)
	}
	in.take((at + 7) / 8)
	return newTable(counts, log)
}

// newTable takes counts that add up to 1<<log, where -1 stands for less than one and counts as one.
func newTable(counts []int16, log int) []stateEntry {
	size := 1 << log
	table, next, end := make([]stateEntry, size), make([]int, len(counts)), size
	for symbol, count := range counts {
		if next[symbol] = int(count); count < 0 {
			end, next[symbol] = end-1, 1
			table[end].symbol = uint8(symbol)
		}
	}
	at := 0
	for symbol, count := range counts {
		for range count {
			table[at].symbol = uint8(symbol)
			for more := true; more; more = at >= end {
				at = (at + size/2 + size/8 + 3) % size
			}
		}
	}
	for i := range table {
		e := &table[i]
		state := next[e.symbol]
		next[e.symbol]++
		e.bits = uint8(log + 1 - bits.Len(uint(state)))
		e.base = uint16(state<<e.bits - size)
	}
	return table
}
