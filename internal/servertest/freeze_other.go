//go:build !unix

package servertest

// Freeze skips the test: this system cannot stop a process.
func (s *Server) Freeze() (thaw func()) {
	s.tb.Skip("freezing a server needs SIGSTOP")
	return nil
}
