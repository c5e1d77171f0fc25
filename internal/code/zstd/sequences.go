package zstd

// The three parts of a sequence, in the order of their tables.
const literalLength, offset, matchLength = 0, 1, 2

// parts has the limits of each table, and its predefined form.
var parts = [3]struct {
	maxLog, symbols, log int
	counts               []int16
}{
	{9, 36, 6, []int16{4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1}},
	{8, 29, 5, []int16{1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1}},
	{9, 53, 6, []int16{
		1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
		1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1,
	}},
}

// lengthCode is a length, and the number of bits that are added to it.
type lengthCode struct {
	base int32
	bits uint8
}

// The lower codes, which these lists leave out, have no bits.
var (
	literalCodes = []lengthCode{
		{16, 1}, {18, 1}, {20, 1}, {22, 1}, {24, 2}, {28, 2}, {32, 3}, {40, 3}, {48, 4}, {64, 6},
		{128, 7}, {256, 8}, {512, 9}, {1024, 10}, {2048, 11}, {4096, 12}, {8192, 13}, {16384, 14}, {32768, 15}, {65536, 16},
	}
	matchCodes = []lengthCode{
		{35, 1}, {37, 1}, {39, 1}, {41, 1}, {43, 2}, {47, 2}, {51, 3}, {59, 3}, {67, 4}, {83, 4}, {99, 5},
		{131, 7}, {259, 8}, {515, 9}, {1027, 10}, {2051, 11}, {4099, 12}, {8195, 13}, {16387, 14}, {32771, 15}, {65539, 16},
	}
)

func readLength(b *backward, low int, codes []lengthCode) int {
	i := low - int(codes[0].base)
	if i < 0 {
		return low
	}
	return int(codes[i].base) + b.read(codes[i].bits)
}

func (r *reader) readTables(in *input) {
	const predefined, single, described = 0, 1, 2 // or else that of the block before
	modes := in.number(1)
	for i := range parts {
		switch p := &parts[i]; modes >> (6 - 2*i) & 3 {
		case predefined:
			r.tables[i] = newTable(p.counts, p.log)
		case single:
			r.tables[i] = []stateEntry{{symbol: in.take(1)[0]}}
			require(int(r.tables[i][0].symbol) < p.symbols)
		case described:
			r.tables[i] = readTable(in, p.maxLog, p.symbols)
		}
		require(r.tables[i] != nil)
	}
}

// readSequences appends the block's content: each sequence is some literals, and then a match.
func (r *reader) readSequences(in *input) {
	count := in.number(1)
	if count == 255 {
		count = 0x7f00 + in.number(2)
	} else if count >= 128 {
		count = (count-128)<<8 + in.number(1)
	}
	if count == 0 {
		r.out = append(r.out, r.literals...)
		return
	}
	r.readTables(in)
	b, literals, room := newBackward(*in), input(r.literals), maxBlock-len(r.literals)
	var d [3]decoder
	for i := range d {
		d[i] = newDecoder(r.tables[i], &b)
	}
	for ; count > 0; count-- {
		code := 1<<d[offset].symbol + b.read(d[offset].symbol)
		match := readLength(&b, int(d[matchLength].symbol)+3, matchCodes)
		plain := readLength(&b, int(d[literalLength].symbol), literalCodes)
		r.out = append(r.out, literals.take(plain)...)
		distance := r.distance(code, plain == 0)
		room -= match
		require(room >= 0 && distance > 0 && distance <= len(r.out))
		// A match may overlap what it writes.
		for from, end := len(r.out)-distance, len(r.out)+match; len(r.out) < end; {
			r.out = append(r.out, r.out[from:min(len(r.out), from+end-len(r.out))]...)
		}
		for _, i := range [...]int{literalLength, matchLength, offset} {
			if count > 1 {
				d[i].step(&b)
			}
		}
	}
	require(b.left == 0)
	r.out = append(r.out, literals...)
}

// distance returns how far back a match begins. Codes 1 to 3 repeat a recent distance.
func (r *reader) distance(code int, adjacent bool) int {
	distance, i := code-3, len(r.recent)-1
	if code <= 3 {
		if i = code - 1; adjacent {
			i++
		}
		if i == len(r.recent) {
			distance, i = r.recent[0]-1, i-1
		} else {
			distance = r.recent[i]
		}
	}
	for ; i > 0; i-- {
		r.recent[i] = r.recent[i-1]
	}
	r.recent[0] = distance
	return distance
}
