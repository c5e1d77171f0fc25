package asm

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

func TestEncodingIsThatOfLLVM(t *testing.T) {
	var source strings.Builder
	var program []byte
	for _, c := range []struct {
		text string
		ours Instruction
	}{
		{"r1 += -3", Add.Imm(1, -3)}, {"r2 -= r9", Sub.Reg(2, 9)}, {"r3 *= 7", Mul.Imm(3, 7)}, {"r3 /= 7", Div.Imm(3, 7)},
		{"r4 |= 1", Or.Imm(4, 1)}, {"r4 &= -8", And.Imm(4, -8)}, {"r5 <<= 2", LSh.Imm(5, 2)}, {"r5 >>= 2", RSh.Imm(5, 2)},
		{"r6 ^= r7", Xor.Reg(6, 7)}, {"r8 = r10", Mov.Reg(8, 10)}, {"w1 = w2", Mov.Reg32(1, 2)}, {"w1 += 5", Add.Imm32(1, 5)},
		{"goto +0", Ja.Imm(0, 0)}, {"if r1 == -1 goto +0", JEq.Imm(1, -1)}, {"if r1 > r2 goto +0", JGT.Reg(1, 2)},
		{"if r1 >= 4 goto +0", JGE.Imm(1, 4)}, {"if r1 != 4 goto +0", JNE.Imm(1, 4)}, {"if r1 s> 4 goto +0", JSGT.Imm(1, 4)},
		{"if r1 < 4 goto +0", JLT.Imm(1, 4)}, {"if r1 <= r3 goto +0", JLE.Reg(1, 3)},
		{"r1 = *(u16 *)(r7 + 6)", LoadMem(1, 7, 6, Half)}, {"r1 = *(u64 *)(r10 - 8)", LoadMem(1, 10, -8, DWord)},
		{"*(u32 *)(r10 - 4) = r1", StoreMem(10, -4, 1, Word)}, {"lock *(u64 *)(r1 + 0) += r8", AtomicAdd(1, 8)},
		{"r2 = -81985529216486896 ll", LoadImm(2, -0x0123456789abcdf0)},
		{".quad 0x900001118, 0", LoadMapPtr(1, 9)}, {".quad 0x900002318, 40<<32", LoadMapValue(3, 9, 40)},
		{"call 67", FnGetStack.Call()}, {"exit", Return()},
	} {
		source.WriteString(c.text + "\n")
		program = c.ours.Append(program)
	}
	name := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(name+".s", []byte(source.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Run(t, testenv.Tool(t, "llvm-mc"), "-triple=bpfel", "-filetype=obj", "-o", name+".o", name+".s")
	testenv.Run(t, testenv.Tool(t, "llvm-objcopy"), "--dump-section=.text="+name, name+".o")
	if want, err := os.ReadFile(name); !bytes.Equal(program, want) {
		t.Errorf("got  %x\nwant %x, %v", program, want, err)
	}
}
