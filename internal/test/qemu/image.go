package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/selfperf/selfperf/internal/test/qemu/plan"
)

const (
	module      = "github.com/selfperf/selfperf"
	initPackage = module + "/internal/test/qemu/guest"
)

// buildImage writes the guest's file system: init, its plan, the extra files, the
// shared testdata, and for each package /work/IMPORT/PATH with its program and its testdata.
func (o *options) buildImage(m machine, scratch, initrd string) error {
	image, p := newArchive(), o.plan
	build := func(dest string, cgo bool, pkg string, verb ...string) error {
		binary := filepath.Join(scratch, "binary")
		defer os.Remove(binary)
		if _, err := output(goCommand(m, cgo, o.noDWARF, verb, "-o", binary, pkg)); err != nil {
			return err
		}
		return image.copy(binary, dest)
	}
	if err := build("/init", false, initPackage, "build"); err != nil {
		return err
	}
	verb, wanted := []string{"test", "-c"}, "or .TestGoFiles .XTestGoFiles"
	if o.main {
		verb, wanted = []string{"build"}, `eq .Name "main"`
	}
	format := "-f={{if " + wanted + "}}{{.ImportPath}} {{.Dir}}{{end}}"
	list, err := output(goCommand(m, o.cgo, o.noDWARF, []string{"list", format}, o.packages...))
	if err != nil {
		return err
	}
	for line := range strings.Lines(list) {
		pkg, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
		program := path.Join("/work", pkg, path.Base(pkg)+".run")
		if err := build(program, o.cgo, pkg, verb...); err != nil {
			return err
		}
		if err := image.copy(filepath.Join(dir, "testdata"), path.Join("/work", pkg, "testdata")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		p.Programs = append(p.Programs, program)
	}
	if len(p.Programs) == 0 {
		return fmt.Errorf("nothing to run in %s", strings.Join(o.packages, " "))
	}
	root, err := output(goCommand(m, false, o.noDWARF, []string{"list", "-f={{.Module.Dir}}"}, initPackage))
	if err != nil {
		return err
	}
	if err := image.copy(filepath.Join(strings.TrimSpace(root), "testdata"), path.Join("/work", module, "testdata")); err != nil {
		return err
	}
	return o.finishImage(image, p, initrd)
}

func (o *options) finishImage(image *archive, p plan.Plan, initrd string) error {
	for _, file := range o.files {
		source, dest, named := strings.Cut(file, ":")
		if !named {
			dest = "/bin/" + filepath.Base(source)
		}
		if err := image.copy(source, dest); err != nil {
			return err
		}
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	image.add(plan.File, modeFile, text)
	image.add("TRAILER!!!", 0, nil)
	return os.WriteFile(initrd, image.Bytes(), 0o600)
}

func goCommand(m machine, cgo, noDWARF bool, verb []string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", verb...)
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+m.arch, "CGO_ENABLED=0")
	if cgo {
		link := "-ldflags=-linkmode=external -extldflags=-static"
		if noDWARF {
			link += " -w"
		}
		cmd.Args = append(cmd.Args, "-tags=netgo,osusergo", link)
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
		if m.arch != runtime.GOARCH {
			cmd.Env = append(cmd.Env, "CC="+m.cpu+"-linux-gnu-gcc", "CXX="+m.cpu+"-linux-gnu-g++")
		}
	}
	cmd.Args = append(cmd.Args, args...)
	return cmd
}

// archive is an initramfs: cpio in the "newc" format.
type archive struct {
	bytes.Buffer
	folders map[string]bool
}

const modeFile, modeFolder = 0o100755, 0o040755

func newArchive() *archive { return &archive{folders: map[string]bool{"/": true, ".": true}} }

// copy adds a file, or all the files in a folder.
func (a *archive) copy(source, dest string) error {
	return filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		below, errRel := filepath.Rel(source, file)
		data, err := os.ReadFile(file)
		a.add(path.Join(dest, filepath.ToSlash(below)), modeFile, data)
		return errors.Join(errRel, err)
	})
}

func (a *archive) add(name string, mode int, data []byte) {
	if parent := path.Dir(name); !a.folders[parent] {
		a.folders[parent] = true
		a.add(parent, modeFolder, nil)
	}
	name = strings.TrimPrefix(name, "/") + "\x00"
	a.WriteString("070701")
	// Inode, mode, user, group, links, time, size, two devices, size of the name, sum.
	for _, field := range []int{a.Len(), mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0} {
		fmt.Fprintf(a, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name), data} {
		a.Write(part)
		a.Write(make([]byte, -a.Len()&3))
	}
}
