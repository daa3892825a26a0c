package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
)

// checkInsideNode refuses to go on unless this process is in the namespaces of
// hack/cluster's node. There, every address and every process is the cluster's own.
func checkInsideNode() error {
	first, err := procfs.NewProc(1)
	if err == nil && isNodeInit(first) {
		return nil
	}
	return errors.Join(errors.New("this is not the node of hack/cluster: run `make soak`"), err)
}

func isNodeInit(p procfs.Proc) bool {
	args, _ := p.CmdLine() // a process that cannot be read is not the one
	return len(args) >= 2 && filepath.Base(args[len(args)-2]) == "cluster.sh" && args[len(args)-1] == "_node"
}

func apiServerProcess() (*os.Process, error) {
	return findProcess("the API server", func(p procfs.Proc) bool {
		name, _ := p.Comm() // it may have ended
		return name == "kube-apiserver"
	})
}

func podProcess(pod string) (*os.Process, error) {
	return findProcess("Pod "+pod, func(p procfs.Proc) bool {
		variables, _ := p.Environ() // it may have ended
		return slices.Contains(variables, "POD_NAME="+pod)
	})
}

// findProcess returns the one process of the node that matches.
func findProcess(what string, matches func(procfs.Proc) bool) (*os.Process, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(all, func(p procfs.Proc) bool { return !matches(p) })
	if len(found) != 1 {
		return nil, fmt.Errorf("%s has %d processes, want 1", what, len(found))
	}
	return os.FindProcess(found[0].PID)
}
