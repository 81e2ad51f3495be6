package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/holdfast-csi/holdfast/test/cmd/realnode/records"
)

// shutdown is how long the writer goes on after SIGTERM, as a database does.
const shutdown = 5 * time.Second

// write appends records to a file, and tells the ledger the outcome of each try.
func write(path, ledger string) error {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", ledger)
	if err != nil {
		return err
	}
	defer conn.Close()
	node, err := os.Hostname() // the pod has its node's network, and so its name
	if err != nil {
		return err
	}
	w, id := writer{path: path}, rand.Text()
	var end <-chan time.Time
	for term, tick := terminated(), time.Tick(200*time.Millisecond); ; {
		select {
		case <-term:
			end = time.After(shutdown)
		case <-end:
			return nil
		case <-tick:
			report := records.Report{Writer: id, Node: node}
			if err := w.append(); err != nil {
				report.Failure = err.Error()
			}
			report.Found, report.Synced = w.found, w.synced
			if err := json.NewEncoder(conn).Encode(report); err != nil {
				return err
			}
		}
	}
}

type writer struct {
	path          string
	file          *os.File
	found, synced int
}

func (w *writer) append() error {
	if w.file == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	record := records.Numbered(w.synced)
	if _, err := w.file.WriteAt(record, int64(w.synced*len(record))); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		return err
	}
	w.synced++
	return nil
}

// open waits for any earlier writer to end, and goes on from its last record.
func (w *writer) open() error {
	dir, err := os.Open(filepath.Dir(w.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := os.OpenFile(w.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return errors.Join(err, file.Close())
	}
	data, err := io.ReadAll(file)
	if err = errors.Join(err, dir.Sync()); err != nil {
		return errors.Join(err, file.Close())
	}
	w.file, w.found = file, records.Count(data)
	w.synced = w.found
	return nil
}
