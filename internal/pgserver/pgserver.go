// Package pgserver runs a real PostgreSQL server for tests and benchmarks, also as root.
// It needs initdb, postgres and pg_isready on PATH, and no client library.
package pgserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// A Server is a database cluster in a temporary folder, and its process while it runs.
// Its superuser is postgres, who needs no password. Other roles need theirs.
type Server struct {
	dir, port string
	cmd       *exec.Cmd
	exited    chan struct{}
}

// New makes a cluster with default settings, and starts it on a loopback port.
func New(port string) (*Server, error) {
	dir, err := TempDir()
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, port: port}
	if out, err := Command(dir, "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("initdb: %w: %s", err, out), s.Close())
	}
	const access = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	if err := errors.Join(os.WriteFile(s.File("pg_hba.conf"), []byte(access), 0o600), s.Start()); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// File returns the path of a file in the cluster's data folder.
func (s *Server) File(name string) string { return filepath.Join(s.dir, "data", name) }

// URL returns the URL by which the superuser reaches a database at addr, which is the server's or a relay's.
func URL(addr, database string) string {
	return "postgres://postgres@" + addr + "/" + database + "?sslmode=disable"
}

// Start starts a server that is not running, and waits until it takes connections.
func (s *Server) Start() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if !s.running() { // after a kill it exits at once, until the old server's backends have gone
			cmd, exited := Command(s.dir, "postgres", "-D", "data", "-h", "127.0.0.1", "-p", s.port, "-k", ""), make(chan struct{})
			cmd.Stderr = log
			if err := cmd.Start(); err != nil {
				return err
			}
			s.cmd, s.exited = cmd, exited
			go func() { _ = cmd.Wait(); close(exited) }()
		}
		if exec.Command("pg_isready", "-q", "-h", "127.0.0.1", "-p", s.port, "-U", "postgres").Run() == nil {
			return nil
		}
	}
	return fmt.Errorf("postgres did not start:\n%s", s.Log())
}

// Log returns what the server has logged since it was last started.
func (s *Server) Log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(text)
}

func (s *Server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.cmd != nil
	}
}

// Stop sends the server a signal that ends it, and waits for that.
func (s *Server) Stop(signal os.Signal) {
	if s.running() {
		_ = s.cmd.Process.Signal(signal)
		<-s.exited
	}
}

// Close ends the server and removes its data.
func (s *Server) Close() error {
	s.Stop(syscall.SIGQUIT)
	return os.RemoveAll(s.dir)
}

// Command returns the command that runs a program in dir, as a user other than root.
// PostgreSQL and PgBouncer refuse to run as root.
func Command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	if cmd.Dir = dir; os.Geteuid() == 0 {
		cmd.SysProcAttr = asNobody()
	}
	return cmd
}

// nobody is the ID of the user and of the group of that name.
const nobody = 65534

// TempDir makes a folder for [Command].
func TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "ratelimit-postgres-")
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	return dir, err
}
