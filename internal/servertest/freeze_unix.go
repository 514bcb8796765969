//go:build unix

package servertest

import (
	"syscall"

	"github.com/stretchr/testify/require"
)

// Freeze stops the process, which still accepts connections but answers nothing,
// and returns the function that lets it go on.
func (s *Server) Freeze() (thaw func()) {
	s.tb.Helper()
	process := s.cmd.Process
	require.NoError(s.tb, process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(s.tb, err)
	return func() { require.NoError(s.tb, process.Signal(syscall.SIGCONT)) }
}
