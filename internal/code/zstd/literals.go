package zstd

import "math/bits"

const maxCodeBits = 11

// symbolEntry is what a Huffman code stands for, at each index that begins with the code.
type symbolEntry struct{ symbol, bits uint8 }

func (r *reader) readLiterals(in *input) {
	const raw, repeated, withTree = 0, 1, 2
	first := in.number(1)
	kind, format := first&3, first>>2&3
	if r.literals = r.literals[:0]; kind <= repeated {
		size := first >> 3
		if format&1 != 0 {
			size = first>>4 | in.number(1+format>>1)<<4
		}
		if require(size <= maxBlock); kind == raw {
			r.literals = append(r.literals, in.take(size)...)
		} else {
			r.literals = appendRun(r.literals, in.take(1)[0], size)
		}
		return
	}
	width := 6 + 4*max(format, 1)
	sizes := uint64(first>>4) | littleEndian(in.take(1+max(format, 1)))<<4
	size, streams := int(sizes&(1<<width-1)), input(in.take(int(sizes>>width)))
	if kind == withTree {
		r.huffman = newHuffman(readWeights(&streams))
	}
	require(size <= maxBlock && r.huffman != nil)
	if format > 0 { // three more streams come first
		lengths, each := input(streams.take(6)), (size+3)/4
		require(3*each <= size)
		for range 3 {
			r.decodeLiterals(streams.take(lengths.number(2)), each)
		}
	}
	r.decodeLiterals(streams, size-len(r.literals))
}

func (r *reader) decodeLiterals(stream []byte, n int) {
	b, width := newBackward(stream), bits.Len(uint(len(r.huffman)))-1
	for range n {
		e := r.huffman[bitsAt(stream, b.left-width, width)]
		r.literals, b.left = append(r.literals, e.symbol), b.left-int(e.bits)
	}
	require(b.left == 0)
}

// readWeights returns those of all symbols but the last.
func readWeights(in *input) (weights []uint8) {
	header := in.number(1)
	if n := header - 127; n > 0 {
		for _, b := range in.take((n + 1) / 2) {
			weights = append(weights, b>>4, b&15)
		}
		return weights[:n]
	}
	packed := input(in.take(header))
	table := readTable(&packed, 6, maxCodeBits+2)
	b := newBackward(packed)
	turns := [2]decoder{newDecoder(table, &b), newDecoder(table, &b)}
	for i := 0; ; i ^= 1 {
		require(len(weights) < 254)
		weights = append(weights, turns[i].symbol)
		if turns[i].step(&b); b.left < 0 {
			return append(weights, turns[i^1].symbol)
		}
	}
}

func newHuffman(weights []uint8) []symbolEntry {
	var total uint
	for _, weight := range weights {
		total += 1 << weight >> 1
	}
	width := bits.Len(total)
	rest := uint(1)<<width - total
	require(total > 0 && width <= maxCodeBits && bits.OnesCount(rest) == 1)
	weights = append(weights, uint8(bits.Len(rest)))
	table := make([]symbolEntry, 0, 1<<width)
	for less := range width { // the longest codes come first
		for symbol, weight := range weights {
			for i := 0; int(weight) == less+1 && i < 1<<less; i++ {
				table = append(table, symbolEntry{uint8(symbol), uint8(width - less)})
			}
		}
	}
	return table
}
