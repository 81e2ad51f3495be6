// Package tools finds the project's files and the programs that tests run.
package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// T is the part of testing.T that the harness uses. The demo, the benchmark and
// the chaos run get one from Run.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Check ends the test if err is set.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Output runs a program and returns what it printed, or ends the test.
func Output(t T, program string, args ...string) string {
	t.Helper()
	out, err := output(program, args...)
	Check(t, err)
	return out
}

func output(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

var goMod = sync.OnceValues(func() (string, error) { return output("go", "env", "GOMOD") })

// Path returns a path below the project's root.
func Path(t T, elements ...string) string {
	t.Helper()
	mod, err := goMod()
	Check(t, err)
	return filepath.Join(filepath.Dir(mod), filepath.Join(elements...))
}

// Installed returns the path of a program of a pinned tool, which it installs if need be.
func Installed(t T, tool, program string) string {
	t.Helper()
	return filepath.Join(Output(t, Path(t, "test/tools/install.sh"), tool), program)
}

var build struct {
	sync.Once
	err error
}

// Built returns the path of one of the project's programs, from $HOLDFAST_BIN or freshly built.
func Built(t T, program string) string {
	t.Helper()
	if dir := os.Getenv("HOLDFAST_BIN"); dir != "" {
		return filepath.Join(dir, program)
	}
	root := Path(t)
	build.Do(func() { _, build.err = output("make", "-C", root, "build") })
	Check(t, build.err)
	return filepath.Join(root, "bin", program)
}

// TempDir returns a directory whose path is short enough for a socket.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "hf")
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return dir
}
