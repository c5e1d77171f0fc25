package epilogue

import (
	"cmp"

	"github.com/selfperf/selfperf/unwind"
)

const (
	// maxSteps bounds the instructions that one search reads, in all functions.
	maxSteps = 8192
	// maxPaths bounds the branches that wait to be followed. Further ones are left out.
	maxPaths = 96
	// maxDepth bounds the calls that are followed to learn whether they return.
	maxDepth = 6
)

// search finds the rule for one address.
//
// Compilers keep the stack pointer the same at an instruction however it is reached, so
// any path to a return will do. But what follows a call that never returns is unrelated
// code. So a path goes past a call only once the callee is seen to return. If that cannot
// be seen, as for a function of another file, the path is put off, and all such paths
// must agree.
type search struct {
	code  *Code
	steps int
	glue  bool

	sure, unsure []path
	visited      map[uint64]value // the stack pointer at each address
	spVaries     bool             // an address was reached with two, as in a loop that grows the stack

	callees [maxDepth]calleeSearch
	scratch state
}

type path struct {
	addr uint64
	state
}

// findRule returns the zero rule if there is none.
func (s *search) findRule(c *Code, addr uint64, kind Frame) rule {
	if s.visited == nil {
		s.visited = make(map[uint64]value)
	}
	clear(s.visited)
	s.code, s.steps, s.spVaries, s.sure, s.unsure = c, maxSteps, false, s.sure[:0], s.unsure[:0]
	s.glue = kind&Glue != 0
	defer func() { s.code = nil }()

	p := path{addr: addr}
	p.reset()
	if kind == InCall {
		call, ok := c.callBefore(addr)
		if !ok || !s.pass(&p, call) {
			return rule{}
		}
	}
	var found, lastResort rule
	for more := true; more; more = s.next(&p) {
		r, ok := s.follow(&p)
		switch {
		case s.steps <= 0:
			return rule{}
		case !ok:
		case r.frameless:
			lastResort = r
		case !p.unsure:
			return s.checked(r)
		case found.sp.kind == unknown:
			found = r
		case found.sp != r.sp || found.pc != r.pc:
			return rule{}
		}
	}
	return s.checked(cmp.Or(found, lastResort))
}

func (s *search) checked(r rule) rule {
	if s.spVaries && r.sp.reg == s.code.arch.SP() {
		return rule{}
	}
	return r
}

func (s *search) putOff(p *path) {
	list := &s.sure
	if p.unsure {
		list = &s.unsure
	}
	if len(*list) < maxPaths {
		*list = append(*list, *p)
	}
}

func (s *search) next(p *path) bool {
	list := &s.sure
	if len(*list) == 0 {
		list = &s.unsure
	}
	last := len(*list) - 1
	if last >= 0 {
		*p, *list = (*list)[last], (*list)[:last]
	}
	return last >= 0
}

// follow runs a path to its end, and reports whether that is a return.
func (s *search) follow(p *path) (rule, bool) {
	sp := &p.regs[s.code.arch.SP()]
	for ; s.steps > 0 && !p.lost; s.steps-- {
		if before, again := s.visited[p.addr]; again {
			s.spVaries = s.spVaries || before != *sp
			break
		}
		s.visited[p.addr] = *sp
		in := s.code.run(p.addr, &p.state)
		p.addr += uint64(in.size)
		switch in.flow {
		case goesOn:
		case jumps:
			p.addr = in.target
		case branches:
			// The body of a loop comes before its exit, so that its effect is seen.
			first, second := p.addr, in.target
			if second < first {
				first, second = second, first
			}
			p.addr = second
			s.putOff(p)
			p.addr = first
		case calls, callsPointer:
			wasSure := !p.unsure
			if !s.pass(p, in) {
				return rule{}, false
			}
			if wasSure && p.unsure {
				s.putOff(p)
				return rule{}, false
			}
		case leaves, leavesByGOT:
			return p.rule(s.code.arch, s.glue)
		default:
			return rule{}, false
		}
	}
	return rule{}, false
}

// pass applies a call to p, which is at the address after it, unless it never returns.
func (s *search) pass(p *path, call instruction) bool {
	answer := surely
	if !s.glue {
		answer = s.returns(call, p.addr, 0)
	}
	p.called(s.code.arch, answer == surely)
	return answer != never
}

// rule describes the state after a return.
func (s *state) rule(arch unwind.Arch, glue bool) (r rule, ok bool) {
	r.sp, r.pc = s.regs[arch.SP()], s.target
	for i, reg := range []byte(calleeSaved(arch)) {
		r.saved[i] = s.regs[reg]
	}
	// A function has a frame while it calls, which keeps the stack aligned. A path that
	// gives back less has left its function: the callee may return, but not from this call.
	size, known := r.sp.above(s.callSP)
	if known && (size < 8 || s.unsure && size%16 != 0) {
		return r, false
	}
	r.frameless = known && size == 8
	// Any other place of the return address is that of a switch of contexts.
	inFrame := r.pc.kind == loaded && r.pc.reg == r.sp.reg && r.pc.offset < r.sp.offset &&
		(r.pc.reg != arch.SP() || r.pc.offset >= 0)
	inRegister := r.pc.kind == relative && r.pc.offset == 0 && (glue || arch == unwind.ARM64 && r.pc.reg == arm64LR)
	return r, r.sp.kind == relative && (inFrame || inRegister)
}

// returns says whether a function returns.
type returns uint8

const (
	never returns = iota
	perhaps
	surely
)

// calleeSearch looks for a return in one function. It follows control flow alone.
type calleeSearch struct {
	visited map[uint64]struct{}
	waiting [surely + 1][]uint64 // by whether the calls on the way there return
}

// returns judges the callee of a call, which is followed by the address next.
func (s *search) returns(call instruction, next uint64, depth int) returns {
	if call.flow == calls && call.target == next {
		return never // it only pushes its address
	}
	if call.flow != calls || depth == maxDepth {
		return perhaps
	}
	at := place{addr: call.target, file: s.code.id}
	slot := slotOf(s.code.cache.work.returns[:], at)
	if slot.place != at {
		*slot = remembered[returns]{at, perhaps} // for a call of itself
		answer := s.searchCallee(call.target, depth)
		*slot = remembered[returns]{at, answer}
	}
	return slot.value
}

func (s *search) searchCallee(addr uint64, depth int) returns {
	c := &s.callees[depth]
	if c.visited == nil {
		c.visited = make(map[uint64]struct{})
	}
	clear(c.visited)
	c.waiting[surely], c.waiting[perhaps] = append(c.waiting[surely][:0], addr), c.waiting[perhaps][:0]
	best := never
	for level := surely; level > best; {
		list := &c.waiting[level]
		if len(*list) == 0 {
			level--
			continue
		}
		addr, *list = (*list)[len(*list)-1], (*list)[:len(*list)-1]
		if _, again := c.visited[addr]; again {
			continue
		}
		// Half of the steps are kept for the frame's own function.
		if s.steps <= maxSteps/2 {
			return perhaps
		}
		s.steps--
		c.visited[addr] = struct{}{}
		in := s.code.flowAt(addr)
		next := addr + uint64(in.size)
		switch in.flow {
		case goesOn:
			*list = append(*list, next)
		case jumps:
			*list = append(*list, in.target)
		case branches:
			*list = append(*list, next, in.target)
		case calls, callsPointer:
			if after := min(level, s.returns(in, next, depth+1)); after != never {
				c.waiting[after] = append(c.waiting[after], next)
			}
		case leaves:
			return level
		case leavesByGOT, jumpsPointer:
			best = perhaps
		case stops:
		}
	}
	return best
}
