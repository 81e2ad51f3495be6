package main

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"sync"

	"github.com/holdfast-csi/holdfast/test/cmd/realnode/records"
	"github.com/holdfast-csi/holdfast/test/tools"
)

// tally is what the writers of one volume have reported.
type tally struct {
	// acknowledged is the most records that any has vouched for, and lost how many of them a later one did not find.
	acknowledged, lost int
	failures           int
	// failure is the first one, and writer is the process that wrote last, on node.
	failure, writer, node string
}

// ledger keeps the tally outside the guests, where no incident can touch it.
type ledger struct {
	net.Listener
	mu    sync.Mutex
	tally tally
}

func newLedger(t tools.T) *ledger {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	tools.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	l := &ledger{Listener: listener}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go l.follow(conn)
		}
	}()
	return l
}

func (l *ledger) follow(conn net.Conn) {
	defer conn.Close()
	var r records.Report
	for reports := json.NewDecoder(conn); reports.Decode(&r) == nil; {
		l.mu.Lock()
		l.tally.add(r)
		l.mu.Unlock()
	}
}

func (t *tally) add(r records.Report) {
	if r.Failure != "" {
		t.failures, t.failure = t.failures+1, cmp.Or(t.failure, r.Failure)
		return
	}
	if r.Writer != t.writer {
		t.lost += max(0, t.acknowledged-r.Found)
	}
	t.acknowledged, t.writer, t.node = max(t.acknowledged, r.Synced), r.Writer, r.Node
}

func (l *ledger) read() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tally
}

func (l *ledger) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tally = tally{}
}
