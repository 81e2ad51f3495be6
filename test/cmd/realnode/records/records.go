// Package records is what the programs in the guests and the harness outside them agree on.
package records

import (
	"bytes"
	"fmt"
	"strings"
)

// Report is the outcome of one try at a write.
type Report struct {
	// Writer is another for each process.
	Writer, Node string
	// Found is how many records it found at its start, and Synced how many it vouches for.
	Found, Synced int
	Failure       string
}

// Serial is a disk's serial number, as on EC2.
func Serial(handle string) string { return strings.ReplaceAll(handle, "-", "") }

// Link is its name in a guest, where the EBS node plugin looks for it.
func Link(handle string) string {
	return "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + Serial(handle)
}

// Numbered returns a record. All have one length.
func Numbered(n int) []byte { return fmt.Appendf(nil, "record %08d\n", n) }

// Count returns how many records a file has, up to the first that is missing or damaged.
func Count(file []byte) (n int) {
	for bytes.HasPrefix(file, Numbered(n)) {
		file = file[len(Numbered(n)):]
		n++
	}
	return n
}
