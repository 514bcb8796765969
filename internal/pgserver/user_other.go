//go:build !unix

package pgserver

import "syscall"

// asNobody is not called on a system that has no root.
func asNobody() *syscall.SysProcAttr { return nil }
