// Package clienttest_test runs the real Claude Code, Codex, OpenCode and Vercel AI SDK
// against Terrace. See make test-clients, which gives it a network of only loopback.
package clienttest_test

import (
	"bytes"
	"context"
	"image"
	"image/png"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	pageSize = 256
	// contextLength is in the scripted model's tokens, which are bytes.
	contextLength = 1 << 18
)

// user has a home and a working folder, and nothing of this process's environment but its PATH.
type user struct {
	t            *testing.T
	home, folder string
	bin, url     string
	// window is the context length that the client is told.
	window int
	// small trims the client's own prompt and tools for a small model, and turns thinking off.
	small bool
}

// message is what a user gives a client in one run.
type message struct {
	text string
	// resume goes on with the last conversation.
	resume bool
	// image is the path of a PNG to paste, or empty.
	image string
	// unstreamed asks for whole replies, where the client has that choice.
	unstreamed bool
}

// newUser returns a user whose file note.txt has a password.
func newUser(t *testing.T, url, password string) *user {
	u := &user{t: t, home: t.TempDir(), folder: t.TempDir(), bin: programs(t), url: url, window: contextLength}
	u.write(u.path("note.txt"), "The password is "+password+".\n")
	return u
}

// programs returns the folder of the clients' programs. They run only where they can reach no other host.
func programs(t *testing.T) string {
	bin := os.Getenv("TERRACE_TEST_CLIENTS")
	if bin == "" {
		t.Skip("needs the clients: run make test-clients")
	}
	interfaces, err := net.Interfaces()
	check(t, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			t.Fatalf("the clients need a network of only loopback, and %s is up: run make test-clients", i.Name)
		}
	}
	return bin
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (u *user) path(name string) string { return filepath.Join(u.folder, name) }

func (u *user) write(path, text string) {
	check(u.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(u.t, os.WriteFile(path, []byte(text), 0o600))
}

func (u *user) read(path string) []byte {
	data, err := os.ReadFile(path)
	check(u.t, err)
	return data
}

// pngStart is how every PNG starts in base64.
const pngStart = "iVBORw0KGg"

// drawImage returns the path of a new PNG.
func (u *user) drawImage() string {
	var data bytes.Buffer
	check(u.t, png.Encode(&data, image.NewGray(image.Rect(0, 0, 64, 64))))
	path := u.path("picture.png")
	u.write(path, data.String())
	return path
}

// command is one run of a program.
type command struct {
	program   string
	args, env []string
	stdin     string
}

// run returns what a command prints.
func (u *user) run(c command) string {
	u.t.Helper()
	limit := 3 * time.Minute
	if u.small {
		limit = 10 * time.Minute
	}
	ctx, cancel := context.WithTimeout(u.t.Context(), limit)
	defer cancel()
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, c.program, c.args...)
	cmd.Dir = u.folder
	cmd.Stdin = strings.NewReader(c.stdin)
	cmd.Stderr = &log
	cmd.Env = append(c.env, "HOME="+u.home, "PATH="+os.Getenv("PATH"), "SHELL=/bin/sh")
	// A killed client's children may hold its output open.
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.Output()
	if err != nil {
		u.t.Fatalf("%s failed: %v\n%s\n%s", c.program, err, out, &log)
	}
	return string(out)
}
