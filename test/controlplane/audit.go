package controlplane

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/holdfast-csi/holdfast/test/tools"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - level: Metadata
    userGroups: [system:serviceaccounts]
    omitStages: [ResponseStarted, ResponseComplete]
`

// Request is an entry of the audit log.
type Request struct {
	Verb      string
	ObjectRef struct{ Resource, Subresource, Name string }
	At        time.Time `json:"requestReceivedTimestamp"`
}

// Audited returns the requests that service accounts have made since a time.
func (p *Plane) Audited(since time.Time) []Request {
	log, err := os.Open(filepath.Join(p.dir, "audit.log"))
	if os.IsNotExist(err) && p.Audit {
		return nil
	}
	tools.Check(p.t, err)
	defer log.Close()
	var requests []Request
	for entries := json.NewDecoder(log); entries.More(); {
		var request Request
		tools.Check(p.t, entries.Decode(&request))
		if !request.At.Before(since) {
			requests = append(requests, request)
		}
	}
	return requests
}
