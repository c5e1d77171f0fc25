package hostile

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"os/exec"
	"path/filepath"
)

//go:embed testdata
var sources embed.FS

// Library is one that is compiled when it is needed, so that no build needs C++.
type Library string

// The libraries. The first two have the same function in different frames.
const (
	First    Library = "libfirst.so"
	Second   Library = "libsecond.so"
	Throwing Library = "libthrowing.so"
)

// Path returns where [Library.Build] puts the library.
func (l Library) Path(dir string) string { return filepath.Join(dir, string(l)) }

// Build compiles the library. Without a compiler the error is [exec.ErrNotFound].
func (l Library) Build(ctx context.Context, dir string) error {
	compiler, language, file, padding := "cc", "c", "library.c", 8
	switch l {
	case Second:
		padding = 800
	case Throwing:
		compiler, language, file = "c++", "c++", "throw.cc"
	}
	source, err := sources.ReadFile("testdata/" + file)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, compiler, "-O2", "-g", "-shared", "-fPIC", fmt.Sprint("-DPADDING=", padding), "-o", l.Path(dir), "-x", language, "-")
	cmd.Stdin = bytes.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w: %s", l, err, out)
	}
	return nil
}
