package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// findKernel returns the path of a kernel. One from Debian is fetched once, and stays
// in the user's cache folder, below selfperf/kernels, until that is removed.
func findKernel(name, arch string) (string, error) {
	switch {
	case strings.Contains(name, "/"):
		return name, nil
	case name == "oldest":
		name = "bullseye"
	case name == "newest":
		name = "trixie-backports"
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "selfperf", "kernels")
	kernel := filepath.Join(cache, name+"-"+arch)
	if _, err := os.Stat(kernel); err == nil {
		return kernel, nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(cache, "fetch-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	log.Printf("qemu: fetching the %s kernel of Debian %s", arch, name)
	fetched, err := apt{dir, arch}.fetchKernel(name)
	if err != nil {
		return "", err
	}
	return kernel, os.Rename(fetched, kernel)
}

// apt runs apt with all its state in one folder, so it needs no privilege.
type apt struct{ dir, arch string }

func (a apt) run(tool string, args ...string) (string, error) {
	cmd := exec.Command(tool)
	for _, option := range []string{
		"APT::Architecture=" + a.arch, "APT::Architectures=" + a.arch, "Acquire::Languages=none", "Acquire::Retries=3",
		"Dir::State::Lists=" + a.dir, "Dir::Cache=" + a.dir, "Dir::State::status=" + os.DevNull,
		"Dir::Etc::SourceList=" + a.dir + "/etc/sources.list", "Dir::Etc::SourceParts=" + os.DevNull,
	} {
		cmd.Args = append(cmd.Args, "-o", option)
	}
	cmd.Args, cmd.Dir = append(cmd.Args, args...), a.dir
	return output(cmd)
}

func (a apt) fetchKernel(suite string) (string, error) {
	if err := a.update(suite); err != nil {
		return "", err
	}
	// The metapackage depends on linux-image-VERSION, which holds the kernel or else
	// depends on linux-binary-VERSION.
	pkg, versioned := "linux-image-cloud-"+a.arch, regexp.MustCompile(`Depends: <?(linux-(image|binary)-\d[^\s:>]*)`)
	for range 2 {
		depends, err := a.run("apt-cache", "depends", pkg)
		if err != nil {
			return "", err
		}
		if match := versioned.FindStringSubmatch(depends); match != nil {
			pkg = match[1]
		}
	}
	if _, err := a.run("apt-get", "download", pkg); err != nil {
		return "", err
	}
	deb, err := a.only("*.deb")
	if err == nil {
		_, err = output(exec.Command("dpkg-deb", "-x", deb, filepath.Join(a.dir, "root")))
	}
	if err != nil {
		return "", err
	}
	return a.only("root/boot/vmlinuz*", "root/usr/lib/modules/*/vmlinuz*")
}

// update reads the index of a suite, from the mirror that this machine uses.
func (a apt) update(suite string) error {
	mirrors, err := output(exec.Command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	if err != nil {
		return err
	}
	mirror, _, _ := strings.Cut(mirrors, "\n")
	if mirror == "" {
		return errors.New("apt knows no Debian mirror: run apt-get update, or give -kernel a file")
	}
	source := fmt.Sprintf("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] %s %s main\n", mirror, suite)
	etc := filepath.Join(a.dir, "etc")
	if err := errors.Join(os.Mkdir(etc, 0o755), os.WriteFile(etc+"/sources.list", []byte(source), 0o644)); err != nil {
		return err
	}
	_, err = a.run("apt-get", "update")
	return err
}

// only returns the one file that matches one of the patterns.
func (a apt) only(patterns ...string) (string, error) {
	for _, pattern := range patterns {
		if files, _ := filepath.Glob(filepath.Join(a.dir, pattern)); len(files) == 1 {
			return files[0], nil
		}
	}
	return "", fmt.Errorf("the download has no %s", strings.Join(patterns, " or "))
}
