package plugin

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-csi/holdfast/pkg/internal/diagnose"
)

// watchStatus polls, because much of a status changes with the time alone. It outlives an API server in trouble.
func (s *session) watchStatus(cmd *cobra.Command, only string) error {
	var shown []byte
	for {
		began := time.Now()
		r, err := s.status(cmd.Context(), only)
		switch gist := r.gist(); {
		case err != nil && shown == nil:
			return err
		case err != nil:
			printLine(cmd.ErrOrStderr(), "error: %v", err)
		case !slices.Equal(gist, shown):
			if shown != nil && s.output.format != "json" && s.output.format != "yaml" {
				fmt.Fprintf(cmd.OutOrStdout(), "\n--- %s\n", time.Now().Format(time.TimeOnly))
			}
			if shown = gist; s.show(cmd.OutOrStdout(), r) != nil {
				return io.ErrClosedPipe
			}
		}
		// A large cluster gets more rest than work.
		time.Sleep(max(2*time.Second, 4*time.Since(began)))
	}
}

// gist leaves out what is no news: the renewal of reports, and the words of causes, which count the seconds.
func (r statusResult) gist() []byte {
	gist := statusResult{Pods: r.Pods, Warnings: r.Warnings}
	for _, d := range r.Drivers {
		d = new(*d)
		d.ReportedAt, gist.Drivers = time.Time{}, append(gist.Drivers, d)
	}
	for _, i := range r.Items {
		i = new(*i)
		i.Cause, gist.Items = &diagnose.Cause{Reason: i.Cause.Reason}, append(gist.Items, i)
	}
	for _, w := range r.Waiting {
		gist.Waiting = append(gist.Waiting, &diagnose.Wait{Pod: w.Pod, Node: w.Node, Causes: []diagnose.ClaimCause{{Cause: diagnose.Cause{Reason: w.Causes[0].Reason}}}})
	}
	raw, _ := json.Marshal(gist) // no field can fail
	return raw
}
